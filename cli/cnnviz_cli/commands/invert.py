from typing import Any

import cnnviz as viz
from cnnviz_cli import options, saving, session

EXAMPLES = """\b
Examples:
  cnnviz invert cat.jpg -m resnet50 --layer layer3
  cnnviz invert cat.jpg -m resnet50 --layer layer1 --layer layer2 --layer layer4 -o kept.png
"""


@options.command(EXAMPLES)
@options.source("image")
@options.model()
@options.layers("layer", required=True)
@options.output
@options.run_records
@options.size
@options.effort
@options.constraints
@options.running
def invert(image: str, layer: tuple[str, ...], **chosen: Any) -> None:
    """Rebuild a picture from a layer's activations, to show what the layer keeps."""
    reporter = session.Reporter(chosen.pop("quiet"))
    outputs = saving.Outputs.taken_from(chosen, saving.stem_for(image, "invert"), image)
    model = session.load_model(chosen)
    outputs.check_data(model)
    outputs.save(reporter.run(viz.invert, model, image, layer, **session.given(chosen)))
