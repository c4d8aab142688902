"""Filter pictures: cnnviz against lucent, torch-dreams and dreamlens."""

import time
from statistics import mean

from PIL import Image

import cnnviz as viz
from cnnviz.drawing.sheets import grid
from harness import OUT, by_rounds, interleaved, table
from judge import Judge, share_at_extremes

QUICK_PEERS = ("torch-dreams", "dreamlens")
# The defaults were tuned on none of these units.
CASES = [
    ("resnet50.a1_in1k", "layer3.2", [101, 263, 417, 590, 733, 958], QUICK_PEERS),
    ("inception_v3.tv_in1k", "Mixed_6c", [41, 177, 333, 489, 555, 700], QUICK_PEERS),
    ("resnet50.a1_in1k", "layer2.3", [37, 120, 205, 311, 398, 476], ()),
]


def by_cnnviz(quality, model, layer, units, folder):
    """Like the peers' times, this leaves out imports and loading. It includes preparation."""

    def timing(_round):
        loaded, asked = viz.load(model), viz.Filter(layer, units)
        began = time.perf_counter()
        result = viz.maximize(loaded, asked, size=224, quality=quality, device="cpu")
        seconds = time.perf_counter() - began
        folder.mkdir(parents=True, exist_ok=True)
        for unit, picture in zip(units, result.pictures(), strict=True):
            picture.save(folder / f"{unit}.png")
        return seconds / len(units)

    return timing


def compare(_data):
    rows = []
    for model, layer, units, quick_peers in CASES:
        tools = dict.fromkeys(["lucent", *quick_peers], by_rounds)
        tools |= dict.fromkeys(["standard", "draft"], by_cnnviz)
        folders = {tool: OUT / f"filters/{layer}/{tool}" for tool in tools}
        timings = (draw(tool, model, layer, units, folders[tool]) for tool, draw in tools.items())
        seconds = dict(zip(tools, interleaved(*timings), strict=True))
        judge, levels, cells = Judge(model), {}, []
        for tool, folder in folders.items():
            paths = [folder / f"{unit}.png" for unit in units]
            levels[tool] = list(
                map(judge.activation, paths, [layer] * len(units), units, strict=True)
            )
            ratios = [own / its for own, its in zip(levels[tool], levels["lucent"], strict=True)]
            is_ours = tools[tool] is by_cnnviz
            name = f"cnnviz {tool}" if is_ours else tool
            rivals = ["lucent"] if tool == "standard" else quick_peers if is_ours else []
            lead = ", ".join(f"{seconds[rival] / seconds[tool]:.1f}x {rival}" for rival in rivals)
            extremes = max(map(share_at_extremes, paths))
            figures = (f"{seconds[tool]:.2f}", f"{mean(ratios):.2f}", f"{extremes:.1%}")
            rows.append([f"{model.partition('.')[0]} `{layer}`", name, *figures, lead])
            cells += [
                (Image.open(path), f"{name}, filter {unit}\nactivation {ratio:.2f}")
                for path, unit, ratio in zip(paths, units, ratios, strict=True)
            ]
        grid(*zip(*cells, strict=True), columns=len(units)).save(OUT / f"filters-{layer}.png")
    header = ["Layer", "Tool", "Seconds each", "Activation", "At extremes, worst", "Faster by"]
    return table(header, rows)
