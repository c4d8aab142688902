"""The digit experiment: how like real digits the class pictures are."""

import gzip
from statistics import mean

import numpy as np
import torch

import cnnviz as viz
from cnnviz.methods.demo import CLASS_STEPS
from harness import CNNVIZ, HERE, table, whole_process

SEEDS = range(10, 15)


def read_idx(path, header):
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def standardized(rows):
    centred = rows - rows.mean(1, keepdims=True)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True)


def measure(data):
    real = standardized(read_idx(data / "mnist/t10k-images-idx3-ubyte.gz", 16).reshape(-1, 784))
    labels = read_idx(data / "mnist/t10k-labels-idx1-ubyte.gz", 8)
    bundled = viz.load("digits")
    stranger = viz.load(
        f"{HERE.parent}/tests/strangers.py:Mnist",
        weights=data / "checkpoints/hanssen/mnist_cnn.pt",
        input_shape=(1, 28, 28),
        mean=0.1307,
        std=0.3081,
    )

    def likeness(pictures):
        rows = standardized(pictures.flatten(1).numpy())
        return mean(float((real[labels == digit] @ rows[digit]).max()) for digit in range(10))

    def read_by(model, pictures):
        logits = model.module((pictures - model.space.mean[0]) / model.space.std[0])
        return int((logits.argmax(1) == torch.arange(10)).sum())

    rows = []
    for name, model, reader in (("`digits`", bundled, stranger), ("Hanssen's", stranger, bundled)):
        for step, options in CLASS_STEPS.items():
            drawn = [viz.maximize(model, viz.Class(), seed=n, **options).inputs for n in SEEDS]
            fewest = min(read_by(reader, pictures) for pictures in drawn)
            rows.append([name, step, f"{mean(map(likeness, drawn)):.2f}", f"{fewest} of 10"])
    demo = whole_process(*CNNVIZ, "demo", "-q", "-o", "demo")
    header = ["Network", "Constraints", "Correlation", "Read by the other network, worst seed"]
    return f"{table(header, rows)}\n\n`cnnviz demo` takes {demo.seconds:.1f} s as a whole process."
