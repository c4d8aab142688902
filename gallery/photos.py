"""Style transfer, Deep Dream and a fooled network.

Usage: python gallery/photos.py PIER CANYON CAT SCREAM NIGHT
"""

import sys
from pathlib import Path

import cnnviz as viz

HERE = Path(__file__).parent
pier, canyon, cat, scream, night = sys.argv[1:]

vgg = viz.load("vgg16")
viz.style(vgg, pier, scream).save(HERE / "scream.jpg")
viz.style(vgg, canyon, night).save(HERE / "night.jpg")

inception = viz.load("inception_v3")
viz.dream(inception, pier).save(HERE / "dream.jpg")
viz.dream(inception, pier, guide=cat, size=640).save(HERE / "guided.jpg")
viz.dream(inception, canyon, zoom=24, size=320).save(HERE / "zoom.webp")

viz.fool(viz.load("resnet50"), "toaster", cat).grid().save(HERE / "fooled.png")
