"""Style transfer and Deep Dream: cnnviz against neural-style and neural-dream, and at full size."""

import time
from itertools import pairwise
from statistics import median

from PIL import Image

import cnnviz as viz
from cnnviz.drawing.sheets import grid
from harness import CNNVIZ, HERE, OUT, interleaved, peer_program, table, whole_process
from judge import RELU4_2, STYLE_LAYERS, StyleJudge

PHOTO, PAINTING = "photos/coffee.png", "styles/munch_the_scream.jpg"
# On timm's weights neural-style's own defaults diverge. These give it a fair picture.
WEIGHTS = {"content": 5, "style": 3e7, "tv": 1e-5}
STEPS_TO_TRY = (100, 125, 150, 175, 200, 250, 300)
RELU4_3 = "features.22"


def peer(program, *options):
    weights = OUT / "vgg16.pth"
    if not weights.exists():
        whole_process(peer_program(), HERE / "peers/export_vgg.py", weights)
    shared = ("-gpu", "c", "-disable_check", "-model_file", weights)
    return whole_process(peer_program(program), *shared, *options)


def scaled_to(long_side, path):
    """Scaled beforehand, so that no tool's own resampling changes the problem."""
    picture, scaled = Image.open(path).convert("RGB"), OUT / f"{path.stem}-{long_side}.png"
    size = [round(side * long_side / max(picture.size)) for side in picture.size]
    picture.resize(size, Image.Resampling.LANCZOS).save(scaled)
    return scaled


def neural_style(photo, painting, output, *options):
    return peer(
        "neural-style",
        *("-content_image", photo, "-style_image", painting, "-output_image", output, *options),
        *("-init", "image", "-style_weight", WEIGHTS["style"], "-tv_weight", WEIGHTS["tv"]),
    )


def compare_style(data):
    photo, painting, judge = (
        scaled_to(512, data / PHOTO),
        scaled_to(512, data / PAINTING),
        StyleJudge(),
    )
    command = (*CNNVIZ, "style", photo, "--style", painting, "-q", "-o", "style.png")
    before, theirs = whole_process(*command), neural_style(photo, painting, "peer.png")
    at_300 = (OUT / "peer_300.png").stat().st_mtime - theirs.began
    _, ours, _ = sorted(
        [before, whole_process(*command), whole_process(*command)], key=lambda cost: cost.seconds
    )

    goal = judge.peer_loss(OUT / "peer_300.png", photo, painting, **WEIGHTS)
    for steps in STEPS_TO_TRY:
        matched = whole_process(
            *(*CNNVIZ, "style", photo, "--style", painting, "-q", "-o", "same-loss.png"),
            *("--no-normalize", "--start", "photo", "--scales", 1, "--steps", steps),
            *(f"--style-layer={layer}:{WEIGHTS['style']}" for layer in STYLE_LAYERS),
            *(f"--content-layer={RELU4_2}:{WEIGHTS['content']}", "--tv", 255 * WEIGHTS["tv"]),
        )
        if judge.peer_loss(OUT / "same-loss.png", photo, painting, **WEIGHTS) <= goal:
            break

    runs = [
        ("neural-style, 1,000 steps", "peer.png", theirs.seconds, theirs),
        ("neural-style, 300 steps", "peer_300.png", at_300, theirs),
        ("cnnviz, default", "style.png", ours.seconds, ours),
        (f"cnnviz, the peer's problem, {steps} steps", "same-loss.png", matched.seconds, matched),
    ]
    rows = [
        [
            *(name, f"{seconds:.1f}", f"{cost.gigabytes:.1f}"),
            *(f"{figure:.2f}" for figure in judge.style_and_content(OUT / file, photo, painting)),
            f"{judge.peer_loss(OUT / file, photo, painting, **WEIGHTS):.1f}",
            f"{theirs.seconds / seconds:.1f}x, {at_300 / seconds:.1f}x" * name.startswith("cnnviz"),
        ]
        for name, file, seconds, cost in runs
    ]
    pictures = [Image.open(OUT / file) for _, file, *_ in runs]
    grid(pictures, [name for name, *_ in runs], columns=2).save(OUT / "style-sheet.png")
    header = ["Run", "Seconds", "GB", "Style", "Content", "Peer's loss", "Faster than 1,000, 300"]
    return table(header, rows)


def compare_dream(data):
    photo = scaled_to(512, data / PHOTO)

    def theirs(steps):
        return peer(
            "neural-dream",
            *("-model_type", "caffe", "-dream_layers", "relu4_3", "-content_image", photo),
            *("-num_iterations", 1, "-octave_iter", steps, "-output_image", "peer-dream.png"),
        )

    def our_step(size):
        times = []
        viz.dream(
            *(viz.load("vgg16"), photo),
            **{"layer": RELU4_3, "size": size, "octaves": 1, "steps": 20, "device": "cpu"},
            progress=lambda _: times.append(time.perf_counter()),
        )
        return median(after - before for before, after in pairwise(times[2:-1]))

    costs = []

    def their_step(_round):
        costs.extend([theirs(5), theirs(25)])
        return (costs[-1].seconds - costs[-2].seconds) / 20

    their_pair, our_pair = interleaved(their_step, lambda _: our_step(512) + our_step(307))
    ours = whole_process(
        *CNNVIZ, "dream", photo, "-m", "vgg16", "--layer", RELU4_3, "-qo", "vgg.png"
    )
    whole_process(*CNNVIZ, "dream", photo, "-q", "-o", "dream.png")
    pictures = [Image.open(OUT / file) for file in ("peer-dream.png", "vgg.png", "dream.png")]
    names = ["neural-dream, VGG-16 relu4_3", "cnnviz, the same layer", "cnnviz, default"]
    grid(pictures, names).save(OUT / "dream-sheet.png")
    rows = [
        ["neural-dream", f"{their_pair:.2f}", f"{costs[-1].gigabytes:.1f}", ""],
        ["cnnviz", f"{our_pair:.2f}", f"{ours.gigabytes:.1f}", f"{their_pair / our_pair:.1f}x"],
    ]
    return table(["Tool", "Seconds for a step at 512 and 307 px", "GB", "Faster by"], rows)


def measure_large(data):
    pier, canyon = data / "photos/sunset_pier.jpg", data / "photos/canyon_dsilva.jpg"
    jobs = [
        *(("dream", pier, "--size", size) for size in (1024, 2735, "full")),
        *(("style", canyon, "--style", data / PAINTING, "--size", size) for size in (1024, "full")),
    ]
    rows = []
    for command, *options in jobs:
        file = f"{command}-{options[-1]}.png"
        cost = whole_process(*CNNVIZ, command, *options, "-q", "-o", file)
        width, height = Image.open(OUT / file).size
        megapixels = width * height / 1e6
        figures = (f"{megapixels:.1f}", f"{cost.seconds:.0f}", f"{cost.seconds / megapixels:.0f}")
        rows.append([f"`{command} --size {options[-1]}`", *figures, f"{cost.gigabytes:.1f}"])
    return table(["Run", "Megapixels", "Seconds", "Seconds a megapixel", "GB"], rows)
