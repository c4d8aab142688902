"""What a step costs across networks, and what each command costs as a whole process."""

import itertools
import shutil
import time
from statistics import median

import torch
from torch.utils.flop_counter import FlopCounterMode

import cnnviz as viz
from cnnviz.models.extractor import Extractor
from harness import CNNVIZ, OUT, table, whole_process
from inside import crops, seconds

STEPS = [
    ("resnet50", "layer1.2"),
    ("resnet50", "layer3.2"),
    ("vgg16", "features.19"),
    ("inception_v3", "Mixed_6c"),
    ("densenet121", "features.denseblock3"),
    ("efficientnet_b0", "blocks.4"),
    ("convnext_tiny", "stages.2"),
]


def matrix_rate(dtype):
    """The better of torch's two ways to multiply, which on some CPUs differ twofold."""
    a = torch.rand(2048, 2048).to(dtype)
    maps, kernels = a.view(1, 32, 64, 2048).movedim(3, 1), a[..., None, None]
    ways = (lambda: a @ a, lambda: torch.conv2d(maps, kernels))
    return 2 * 2048**3 / min(seconds(way, repeats=7) for way in ways) / 1e9


def step_cost(model, layer, units, precision):
    """Milliseconds for each unit in one step, and the GFLOP/s of its convolutions and products."""
    moments = []
    options = {"steps": 12, "precision": precision, "size": 224, "device": "cpu"}
    viz.maximize(
        model,
        viz.Filter(layer, range(units)),
        progress=lambda _: moments.append(time.perf_counter()),
        batch_size=units,
        **options,
    )
    each = median(b - a for a, b in itertools.pairwise(moments[2:13])) / units
    x = torch.rand(1, 3, 224, 224)
    with FlopCounterMode(display=False) as counter:
        Extractor(model, [layer], x.device, optimize=False)(x)
    return (
        each * 1000,
        2 * counter.get_total_flops() / each / 1e9,
    )  # Forward, and back to the input.


def measure_steps(_data):
    rates = {"bf16": matrix_rate(torch.bfloat16), "fp32": matrix_rate(torch.float32)}
    rows = []
    for name, layer in STEPS:
        model, cells = viz.load(name), []
        for units, precision in ((1, "bf16"), (6, "bf16"), (6, "fp32")):
            milliseconds, rate = step_cost(model, layer, units, precision)
            cells.append(f"{milliseconds:.0f} ms, {rate / rates[precision]:.0%}")
        rows.append([f"{name} `{layer}`", *cells])
    ceiling = ", ".join(f"{rate:.0f} GFLOP/s in {name}" for name, rate in rates.items())
    return f"Matrix products: {ceiling}\n\n" + table(
        ["Layer", "One unit", "Six", "Six, float32"], rows
    )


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
