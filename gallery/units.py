"""Filters, neurons and classes of ResNet-50, and the digit experiment."""

from pathlib import Path

import cnnviz as viz

HERE = Path(__file__).parent

net = viz.load("resnet50")
viz.maximize(net, viz.Filter("layer3.2", range(16))).save(HERE / "filters.jpg")
viz.maximize(net, viz.Neuron("layer3.0", range(4))).save(HERE / "neurons.jpg")
viz.maximize(net, viz.Class(["flamingo", "pineapple", "monarch", "daisy"])).save(
    HERE / "classes.jpg"
)
viz.demo(HERE / "digits")
