from typing import Any

import cnnviz as viz
from cnnviz_cli import options, parsing, saving, session

EXAMPLES = """\b
Examples:
  cnnviz kernels -m resnet50
  cnnviz kernels -m resnet50 --layer layer1.0.conv2 --filter 0-7 -o weights/
"""


@options.command(EXAMPLES)
@options.model()
@options.layer
@options.filters
@options.output
@options.quiet
def kernels(layer: str | None, filters: Any, **chosen: Any) -> None:
    """Draw a layer's weights: the first in colour, deeper ones as signed maps."""
    outputs = saving.Outputs.taken_from(chosen, "kernels")
    model = session.load_model(chosen)
    outputs.save(lambda: viz.kernels(model, layer, parsing.chosen(filters)))
