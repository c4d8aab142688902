"""Filters, neurons and classes, and the other ways to ask about them."""

from common import Gallery

import cnnviz as viz

gallery = Gallery(__doc__, "cat", "coffee")
cat, coffee, effort = gallery.given.cat, gallery.given.coffee, gallery.effort
CLASSES = [
    "flamingo",
    "goldfish",
    "pineapple",
    "castle",
    "toucan",
    "artichoke",
    "umbrella",
    "daisy",
]

net = gallery.load("resnet50")
viz.maximize(net, viz.Filter("layer3.2", range(8)), **effort).save(gallery / "filters.jpg")
viz.maximize(net, viz.Neuron("layer3.0", range(4)), **effort).save(gallery / "neurons.jpg")
viz.maximize(net, viz.Class(CLASSES), **effort).save(gallery / "classes.jpg")
viz.invert(net, coffee, ["layer1", "layer3", "layer4"], **effort).save(gallery / "invert.jpg")

families = [
    "resnet50",
    "efficientnet_b0",
    "mobilenetv3_large_100",
    "densenet121",
    "convnext_tiny.fb_in1k",
]
drawn = {
    name: viz.maximize(gallery.load(name), viz.Class(CLASSES[1:5]), **effort)
    for name in families[: 2 if gallery.given.small else None]
}
viz.join(drawn).save(gallery / "architectures.jpg")

net = gallery.load("resnet18")
ways = {
    "diverse": (viz.Filter("layer3.1", 5), {"diverse": 4, "trust": True}),
    "minimize": (viz.Filter("layer3.1", range(5, 9)), {"minimize": True}),
    "interpolate": (viz.Class(["goldfish", "pineapple"]), {"interpolate": 4}),
    "accentuate": (viz.Class(["tabby", "tiger", "lynx", "great grey owl"]), {"accentuate": cat}),
    "like": (viz.Class(["tabby", "espresso"]), {"like": [cat, coffee]}),
    "phase": (viz.Class(["toucan", "monarch"]), {"canvas": "phase", "transparent": True}),
}
for name, (objective, options) in ways.items():
    viz.maximize(net, objective, **options, **effort).save(gallery / f"{name}.jpg")
