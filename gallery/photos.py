"""Style transfer, Deep Dream and a fooled network."""

from common import Gallery

import cnnviz as viz

gallery = Gallery(__doc__, "pier", "canyon", "cat", "scream", "night", "wave")
given, effort, size = gallery.given, gallery.effort, gallery.size

vgg = gallery.load("vgg16")
viz.style(vgg, given.pier, given.scream, size=size(512), **effort).save(gallery / "scream.jpg")
viz.style(vgg, given.canyon, given.night, size=size(512), **effort).save(gallery / "night.jpg")
viz.style(vgg, given.cat, given.wave, size=size(512), **effort).save(gallery / "wave.jpg")

net = gallery.load("inception_v3")
viz.dream(net, given.pier, size=size(1024), **effort).save(gallery / "dream.jpg")
viz.dream(net, given.pier, guide=given.cat, size=size(640), **effort).save(gallery / "guided.jpg")
frames = 2 if given.small else 24
viz.dream(net, given.canyon, zoom=frames, size=size(320), **effort).save(gallery / "zoom.webp")

net = gallery.load("resnet50")
viz.dream(net, given.pier, classes="flamingo", size=size(1024), **effort).save(
    gallery / "flamingos.jpg"
)
viz.fool(net, "toaster", given.cat, **effort).grid().save(gallery / "fooled.png")
