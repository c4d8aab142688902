"""What a step costs across networks, and what each command costs as a whole process."""

import functools
import itertools
import shutil
import time
from statistics import median

import cnnviz as viz
from harness import CNNVIZ, OUT, interleaved, table, whole_process
from inside import crops

STEPS = [
    ("resnet50", "layer1.2"),
    ("resnet50", "layer3.2"),
    ("vgg16", "features.19"),
    ("inception_v3", "Mixed_6c"),
    ("densenet121", "features.denseblock3"),
    ("efficientnet_b0", "blocks.4"),
    ("convnext_tiny.fb_in1k", "stages.2"),
]


def step_cost(model, layer, units, precision):
    """Milliseconds for each unit in one step, and the precision that was used."""
    asked = viz.Filter(layer, range(units))
    run = viz.Maximizer(model, asked, precision=precision, size=224, device="cpu").run()
    moments = [time.perf_counter() for _ in itertools.islice(run, 12)]
    each = median(b - a for a, b in itertools.pairwise(moments[4:])) / len(next(run).units)
    return each * 1000, run.result().settings["precision"]


def measure_steps(_data):
    rows, cases = [], ((6, "fp32"), (6, "auto"), (1, "auto"))
    for name, layer in STEPS:
        cost = functools.partial(step_cost, viz.load(name), layer)
        found = interleaved(*(lambda _, case=case, cost=cost: cost(*case) for case in cases))
        cells = [f"{milliseconds:.0f}" for milliseconds, _ in found]
        rows.append([f"{name.partition('.')[0]} `{layer}`", found[1][1], *cells])
    return table(["Layer", "Default", "Six, float32", "Six", "One alone"], rows)


def measure_commands(data):
    cat, folder = data / "photos/chelsea.png", crops(data, "crops", 1000, (500, 375))
    some = sorted(folder.glob("*/*.jpg"))
    net, scream = ["-m", "resnet18"], data / "styles/munch_the_scream.jpg"
    layer = [*net, "--layer", "layer2.1"]
    scan = [*layer, "--filter", "0-3", "--no-synthetic"]
    few = OUT / "few"
    few.mkdir(exist_ok=True)
    for file in some[:100]:
        shutil.copy(file, few)
    pairs = {
        "`--help`; `layers -m resnet50`": (["--help"], ["layers", "-m", "resnet50"]),
        "`maximize`, 1 and 10 filters": [["maximize", *layer, "--filter", n] for n in ("0", "0-9")],
        "`maximize -m digits`, 10 and 100 units": [
            ["maximize", "-m", "digits", "--layer", "fc1", "--neuron", n] for n in ("0-9", "all")
        ],
        "`invert`, 224 and 708 px, draft": [
            ["invert", cat, *layer, "--quality", "draft", "--size", n]
            for n in ("224x224", "708x708")
        ],
        "`fool`, 1 and 10 classes": [["fool", cat, *net, "--class", n] for n in ("500", "500-509")],
        "`kernels`, 64 and 512 filters": [
            ["kernels", *net, *more] for more in ([], ["--layer", "layer4.1.conv2"])
        ],
        "`activations`, 32 and 320 maps": [
            ["activations", cat, *net, "--layer", "layer4.1", "--count", n] for n in (32, 320)
        ],
        "`attribute`, 1 and 10 photos": [["attribute", *some[:n], *net] for n in (1, 10)],
        "`exemplars`, 100 and 1,000 photos": [["exemplars", each, *scan] for each in (few, folder)],
        "`dream`, 320 and 1,024 px": [["dream", cat, *net, "--size", n] for n in (320, 1024)],
        "`style`, 160 and 512 px": [
            ["style", cat, *net, "--style", scream, "--size", n] for n in (160, 512)
        ],
    }
    rows = []
    for name, pair in pairs.items():
        saving = [] if name.startswith("`--help") else ["-q", "-o", "command"]
        costs = [whole_process(*CNNVIZ, *command, *saving) for command in pair]
        rows.append([name, *(f"{cost.seconds:.1f} s, {cost.gigabytes:.1f} GB" for cost in costs)])
    return table(["Command", "Small", "Large"], rows)
