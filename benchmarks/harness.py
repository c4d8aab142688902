"""The peers' own environment, whole-process measurement, and tables."""

import json
import os
import platform
import subprocess
import sys
import sysconfig
import time
import venv
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

import torch

from cnnviz.models.hardware import has_bf16

HERE = Path(__file__).parent
OUT = HERE / "out"
PEERS = HERE.parent / ".venv-peers"
CNNVIZ = (sys.executable, "-m", "cnnviz_cli")
ROUNDS = 3

PEER_PACKAGES = "torch-lucent kornia==0.4.1 horama torch-dreams dreamlens neural-style neural-dream"
PEER_NEEDS = "future decorator ipython einops opencv-python-headless"


def peer_program(name="python"):
    """A program in the peers' environment, which borrows this one's torch and timm."""
    if not (PEERS / "installed").exists():
        venv.create(PEERS, with_pip=True)
        packages = sysconfig.get_path("purelib", vars={"base": PEERS})
        Path(packages, "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        install = [PEERS / "bin/python", "-m", "pip", "install", "--quiet"]
        subprocess.run([*install, *PEER_NEEDS.split()], check=True)
        subprocess.run([*install, "--no-deps", *PEER_PACKAGES.split()], check=True)
        (PEERS / "installed").touch()
    return PEERS / "bin" / name


@dataclass(frozen=True)
class Cost:
    began: float
    seconds: float
    gigabytes: float


# A child inherits its parent's peak memory, so a small go-between starts the real one.
GO_BETWEEN = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def whole_process(*command):
    """Wall time and peak resident memory, imports and model loading included."""
    began = time.time()
    peak = subprocess.check_output([sys.executable, "-c", GO_BETWEEN, *map(str, command)], cwd=OUT)
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(began, time.time() - began, int(peak) * unit / 1e9)


def draw_with_peer(peer, model, layer, units, folder):
    """Writes `<unit>.png` into the folder, and returns the seconds that each took."""
    whole_process(peer_program(), HERE / "peers/draw_units.py", peer, model, layer, folder, *units)
    return mean(json.loads((folder / "seconds.json").read_text()))


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def interleaved(*timings):
    """The median of each, over rounds in which all take turns. Each is told its round."""
    rounds = [[timing(number) for timing in timings] for number in range(ROUNDS)]
    return [median(each) for each in zip(*rounds, strict=True)]


def in_turns(*works):
    """The same for plain functions, which it times itself."""
    return interleaved(*(lambda _, work=work: seconds(work) for work in works))


def by_rounds(peer, model, layer, units, folder):
    """A timing for `interleaved`. A peer is slow, so each round has a share of the units."""
    return lambda number: draw_with_peer(peer, model, layer, units[number::ROUNDS], folder)


def hardware():
    name = torch.cpu.get_capabilities().get("cpu_name", platform.processor())
    half = "with" if has_bf16() else "without"
    return f"{name}, {os.cpu_count()} cores, {half} bf16, torch {torch.__version__}"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
