"""Style transfer on every pair of a photo and a painting, against neural-style."""

import functools
import itertools

import numpy as np
from PIL import Image

import cnnviz as viz
from cnnviz.drawing.sheets import grid
from harness import OUT, table
from judge import Siglip, StyleJudge
from photos import neural_style, scaled_to

# At 512 px the peer would take two hours.
SIZE, PEER_STEPS = 256, 300
PEER = "neural-style"
judge, siglip, vgg = map(functools.cache, (StyleJudge, Siglip, lambda: viz.load("vgg16")))


def pairs_in(data):
    photos, paintings = (sorted((data / folder).iterdir()) for folder in ("photos", "styles"))
    scale = functools.partial(scaled_to, SIZE)
    return list(itertools.product(map(scale, photos), map(scale, paintings)))


def path_of(tool, photo, painting):
    (OUT / "pairs" / tool).mkdir(parents=True, exist_ok=True)
    return OUT / "pairs" / tool / f"{photo.stem}-{painting.stem}.png"


def paint(tool, photo, painting):
    """The tool is the peer, or one of cnnviz's losses. The peer's pictures are kept for reuse."""
    path = path_of(tool, photo, painting)
    if tool != PEER:
        viz.style(vgg(), photo, painting, loss=tool, device="cpu").pictures()[0].save(path)
    elif not path.exists():
        options = ("-image_size", SIZE, "-num_iterations", PEER_STEPS, "-save_iter", 0)
        neural_style(photo, painting, path, *options)


def figures(tool, photo, painting):
    path = path_of(tool, photo, painting)
    likenesses = (siglip().likeness(path, each) for each in (painting, photo))
    return *judge().style_and_content(path, photo, painting), *likenesses


def report(tools, pairs):
    rows, found = [], {tool: np.array([figures(tool, *pair) for pair in pairs]) for tool in tools}
    for tool, each in found.items():
        (style, content, painting, photo), wins = each.T, (each > found[PEER]).sum(0)
        rows.append(
            [
                *(tool, f"{style.mean():.2f} ({style.max():.2f})"),
                f"{content.mean():.2f} ({content.min():.2f})",
                *(f"{painting.mean():.3f} ({wins[2]})", f"{photo.mean():.3f} ({wins[3]})"),
            ]
        )
        pictures = [Image.open(path_of(tool, *pair)) for pair in pairs]
        captions = [" ".join(f"{figure:.2f}" for figure in row) for row in each]
        grid(pictures, captions, columns=5).save(OUT / f"pairs-{tool}.png")
    header = [
        "Style (worst)",
        "Content (worst)",
        "Like the painting (wins)",
        "Like the photo (wins)",
    ]
    return table(["Tool or loss", *header], rows)


def compare(data):
    tools, pairs = (PEER, "gram", "nearest"), pairs_in(data)
    for tool, pair in itertools.product(tools, pairs):
        paint(tool, *pair)
    return report(tools, pairs)
