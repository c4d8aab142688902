from typing import Any

import cnnviz as viz
from cnnviz_cli import options, saving, session

EXAMPLES = """\b
Examples:
  cnnviz activations cat.jpg -m resnet50
  cnnviz activations cat.jpg -m resnet50 --layer layer2.3 --count 64
"""
MEASURES = {
    "probability": ("Likeliest", ".1%"),
    "share of the area": ("By area", ".1%"),
    "value": ("Outputs", ".4g"),
}


@options.command(EXAMPLES)
@options.source("image")
@options.model()
@options.layer
@options.how_many
@options.output
@options.size
@options.device
@options.quiet
def activations(image: str, quiet: bool | None, **chosen: Any) -> None:
    """Draw a layer's feature maps, or an input's whole way through the network."""
    outputs = saving.Outputs.taken_from(chosen, saving.stem_for(image, "activations"), image)
    model = session.load_model(chosen)
    found = outputs.save(lambda: viz.activations(model, image, **session.given(chosen)))
    if found.predictions:
        lead, style = MEASURES[found.settings["measure"]]
        top = ", ".join(f"{name} {amount:{style}}" for name, amount in found.predictions)
        session.Reporter(quiet).say(f"{lead}: {top}")
