"""Class pictures: how often other networks name them rightly."""

import functools
import random
import time

from PIL import Image

import cnnviz as viz
from cnnviz.drawing.sheets import grid
from harness import OUT, ROUNDS, by_rounds, draw_with_peer, interleaved, table
from judge import Judge, Siglip

RESNET, VGG, INCEPTION = "resnet50.a1_in1k", "vgg16.tv_in1k", "inception_v3.tv_in1k"
ARCHITECTURES = (
    *(RESNET, "efficientnet_b0.ra_in1k", "mobilenetv3_large_100.ra_in1k", "convnext_tiny.fb_in1k"),
    *("densenet121.ra_in1k", VGG, "google/vit-base-patch16-224"),
)
CNNS = (VGG, INCEPTION, "resnet18.a1_in1k", RESNET)

TUNED_ON = {1, 96, 99, 130, 207, 269, 281, 292, 323, 417, 468, 483, 560, 704, 849, 949, 953}
TUNED_ON |= {954, 985}
CLASSES = random.Random(0).sample(sorted(set(range(1000)) - TUNED_ON), 24)
# The first twelve also took part in tuning.
HELD_OUT = CLASSES[12:]

VIEWS = {"crop": 0, "padding": "baseline", "flip": False, "tint": 0, "noise": 0}
GUIDANCE = {"coarse": 0, "shortcuts": 0, "focus": 0, "statistics": 0, "fade": 0}
CLASSIC = {**VIEWS, **GUIDANCE, "tv": 0, "steps": 120}
ABLATIONS = {
    "default": {},
    **{f"no {name}": {name: 0} for name in GUIDANCE},
    "no crop, flip, tint or noise": VIEWS,
    "none of these, nor tv": CLASSIC,
    "phase canvas": {"canvas": "phase"},
}
HEADER = ["Model", "Tool", "Classes", "Seconds each", "Named by CNNs", "Named by SigLIP"]

judge, siglip = functools.cache(Judge), functools.cache(Siglip)


def timed(tool, model, classes, **options):
    """Draws with cnnviz, and gives the seconds for each class."""
    loaded, began = viz.load(model), time.perf_counter()
    result = viz.maximize(loaded, viz.Class(classes), device="cpu", **options)
    seconds = (time.perf_counter() - began) / len(classes)
    (folder := OUT / "classes" / model / tool).mkdir(parents=True, exist_ok=True)
    for index, picture in zip(classes, result.pictures(), strict=True):
        picture.save(folder / f"{index}.png")
    return seconds


def draw(tool, model, classes, **options):
    """A row of the table, and the cells of a sheet."""
    return judged(tool, model, classes, timed(tool, model, classes, **options))


def judged(tool, model, classes, seconds):
    paths = {index: OUT / "classes" / model / tool / f"{index}.png" for index in classes}
    judges = [*map(judge, [name for name in CNNS if name != model][:3]), siglip()]
    votes = {i: [each.names(path) == i for each in judges] for i, path in paths.items()}
    by_cnns, by_siglip = (
        sum(sum(each[:3]) for each in votes.values()),
        sum(v[3] for v in votes.values()),
    )
    shares = (f"{by_cnns / 3 / len(classes):.0%}", f"{by_siglip / len(classes):.0%}")
    name = viz.load(RESNET).class_name
    cells = [
        (Image.open(path).resize((224, 224)), f"{name(i)}\n{tool}: {sum(votes[i])} of 4")
        for i, path in paths.items()
    ]
    return [model.partition(".")[0], tool, len(classes), f"{seconds:.1f}", *shares], cells


def report(name, runs, columns=6):
    rows, sheets = zip(*runs, strict=True)
    cells = [cell for sheet in sheets for cell in sheet]
    grid(*zip(*cells, strict=True), columns=columns).save(OUT / f"{name}.png")
    return table(HEADER, rows)


def compare(_data):
    some = HELD_OUT[:6]
    theirs, ours, alone = interleaved(
        by_rounds("lucent", RESNET, "fc", some, OUT / "classes" / RESNET / "lucent"),
        lambda _: timed("cnnviz", RESNET, some),
        lambda number: timed("one alone", RESNET, [some[number]]),
    )
    runs = [
        judged("lucent", RESNET, some, theirs),
        judged("cnnviz", RESNET, some, ours),
        judged("one alone", RESNET, some[:ROUNDS], alone),
    ]
    return report("classes", runs)


def compare_architectures(_data):
    return report("architectures", [draw("cnnviz", each, HELD_OUT) for each in ARCHITECTURES], 12)


def compare_maco(_data):
    two, folder = HELD_OUT[:2], OUT / "classes" / RESNET / "horama"
    theirs = judged("horama", RESNET, two, draw_with_peer("horama", RESNET, "fc", two, folder))
    return report("maco", [theirs, draw("cnnviz", RESNET, two)], 2)


def ablate(_data):
    runs = [draw(name, RESNET, HELD_OUT[:8], **options) for name, options in ABLATIONS.items()]
    return report("ablation", runs, columns=8)
