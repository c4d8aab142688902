import ctypes
import dataclasses
import json
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

import cnnviz as viz
from cnnviz_cli.main import cnnviz

NEURONS = "maximize -m digits --layer fc1 --steps 4"


def test_help_imports_no_torch_and_shows_examples():
    script = (
        "import sys; from cnnviz_cli.main import cnnviz\n"
        "for name in ['', *cnnviz.commands]:\n"
        "    cnnviz.main([*name.split(), '--help'], standalone_mode=False)\n"
        "assert not {'torch', 'timm', 'numpy'} & set(sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert len(re.findall(r"Examples?:\n +cnnviz", done.stdout)) == 1 + len(cnnviz.commands)


def test_every_command_and_constraint_is_on_both_sides():
    assert all(callable(getattr(viz, name)) for name in cnnviz.commands)
    constraints = {field.name for field in dataclasses.fields(viz.Constraints)}
    options = {option.name for option in cnnviz.commands["maximize"].params}
    assert constraints - options == {"regularizers", "transforms"}


def test_the_command_draws_what_the_library_draws(cli):
    status, out, err = cli(f"{NEURONS} --neuron 4-5,1 --seed 3 --l1 0.1 --jitter 0 -o out")
    assert (status, out) == (0, "out\n")
    assert err == "digits: input 1x28x28 in 0..1, mean 0.1301, std 0.3077, on cpu in fp32\n"
    neurons = viz.Neuron("fc1", [4, 5, 1])
    expected = viz.maximize(viz.load("digits"), neurons, steps=4, seed=3, l1=0.1, jitter=0)
    records = json.loads(Path("out/results.json").read_text())["results"]
    for record, picture in zip(records, expected.pictures(), strict=True):
        assert Image.open(Path("out", record["file"])).tobytes() == picture.tobytes()


def test_layers(cli):
    rows = json.loads(cli("layers -m digits --json")[1])
    first = {"name": "conv1", "kind": "Conv2d", "shape": [25, 26, 26], "parameters": 250}
    window = {"kernel": [3, 3], "stride": [1, 1], "padding": [0, 0], "dilation": [1, 1]}
    assert (
        rows[0]
        == first | {"receptive_field": [3, 3], "dense_parameters": 785 * 25 * 26 * 26} | window
    )
    table = cli("layers -m digits")[1].splitlines()
    assert table[8].split() == ["fc1", "Linear", "100", "global", "125,100", "125,100"]


def test_ones_own_model_with_no_path_in_the_results(cli, tmp_path):
    Path("net.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Conv1d):\n"
        "    def forward(self, x, gain):\n"
        "        print('chatter')\n"
        "        return {'a': super().forward(x).mean(2) * gain, 'b': x.mean(2)}\n"
    )
    torch.save(torch.nn.Conv1d(2, 3, 5).state_dict(), "best.pt")
    np.save("start.npy", np.zeros((2, 64)))
    status, out, _ = cli(
        "maximize --input-shape 2x64 --range -1,1 --model-output a --extra-input 2 --class all "
        "--steps 3 -o out",
        *("-m", f"{tmp_path}/net.py:Net(2, 3, 5)", "--weights", tmp_path / "best.pt"),
        *("--start", tmp_path / "start.npy"),
    )
    assert (status, out) == (0, "out\n") and np.load("out/class-2.npy").min() < 0
    assert not any(tmp_path.name.encode() in file.read_bytes() for file in Path("out").iterdir())


def test_frames_plot_and_direction(cli):
    np.save("probe.npy", np.eye(100)[:2])
    _, out, _ = cli(f"{NEURONS} --direction probe.npy --frames a.gif --plot a.png -o b.webp")
    assert out.split() == ["b.webp", "a.gif", "a.png"] and Image.open("a.gif").n_frames > 3


def test_a_default_name_never_overwrites_and_a_seed_repeats(cli):
    assert [cli(f"{NEURONS} --neuron 0 -q")[1:] for _ in range(2)] == [
        ("maximize.png\n", ""),
        ("maximize-2.png\n", ""),
    ]
    assert Path("maximize.png").read_bytes() == Path("maximize-2.png").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--layer conv3 --filter 0", "Nearest: conv"),
        ("--layer conv2 --filter 45-60", "numbered 0-49"),
        ("--layer conv2 --filter 9-3", "should look like"),
        ("--layer conv2", "Choose one of"),
        ("--filter 1", "--layer"),
        ("--class 1 -o x.pgn", "not a picture suffix"),
        ("--class 1 -o in.png/x.png", "Cannot write"),
        ("--class 1 -o in.png --start in.png", "one of the inputs"),
        ("--class 1 --frames x.mp4", ".gif or .webp"),
        ("--class 1 -o x.png --plot x.png", "both x.png"),
        ("--class 1 --start gone.png", "gone.png: No such file"),
        ("--class 1 --device warp", "try cpu"),
    ],
)
def test_a_mistake_is_two_lines_at_most_and_writes_nothing(cli, options, message):
    Image.new("L", (28, 28)).save("in.png")
    status, out, err = cli(f"maximize -m digits {options}")
    assert status != 0 and not out and message in err and len(err.splitlines()) <= 2
    assert [path.name for path in Path().iterdir()] == ["in.png"]


def test_ctrl_c_saves_the_picture_so_far():
    command = [sys.executable, "-m", "cnnviz_cli", "maximize", "-m", "digits", "--class", "3"]
    with subprocess.Popen(
        [*command, "--steps", "100000", "-o", "out"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stderr.readline()
        time.sleep(1.5)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    index = json.loads(Path("out/results.json").read_text())
    assert index["settings"]["interrupted"] and Image.open("out/class-3.png").size == (28, 28)


def test_an_input_array_is_not_overwritten_by_the_one_beside_a_drawing(cli):
    np.save("maximize.npy", np.zeros((1, 28, 28)))
    line = "maximize -m digits --range 0,1 --class 1 --steps 2 --start maximize.npy"
    assert "one of the inputs" in cli(f"{line} -o maximize.png")[2]
    assert cli(line)[1] == "maximize-2.png\n" and not np.load("maximize.npy").any()


@pytest.mark.parametrize(
    "line", ["exemplars real", "attribute real", "maximize --data real", "maximize --like real"]
)
def test_a_picture_inside_an_input_folder_is_not_overwritten(cli, line):
    Path("real").mkdir()
    Image.new("L", (28, 28)).save("real/0.png")
    assert "one of the inputs" in cli(f"{line} -m digits --class 1 -o real/0.png")[2]


@pytest.mark.parametrize(
    "command",
    [
        "invert --layer relu1",
        "activations",
        "attribute",
        "maximize --class 1 --accentuate",
        "layers --layer relu1 --image",
    ],
)
@pytest.mark.parametrize("fault", ["empty", "not a picture", "truncated", "No such file"])
def test_a_bad_picture_is_named_with_its_cause(cli, command, fault):
    Image.effect_noise((64, 64), 50).save("whole.png")
    content = {
        "empty": b"",
        "not a picture": b"text",
        "truncated": Path("whole.png").read_bytes()[:999],
    }
    if fault in content:
        Path("é 猫.PNG").write_bytes(content[fault])
    status, out, err = cli(command, "é 猫.PNG", "-m", "digits", "-o", "out.png")
    assert (status, out) == (1, "") and "é 猫.PNG" in err and fault in err
    assert len(err.splitlines()) <= 2 and not Path("out.png").exists()


@pytest.mark.parametrize(
    "line", ["maximize --class 1 --steps 2 -o out", "atlas --filter 0 --steps 2 -o out"]
)
def test_a_full_disk_leaves_no_half_written_file(cli, line):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (700, limits[1]))
    try:
        status, _, err = cli(f"{line} -m digits -q")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and "Cannot write" in err and len(err.splitlines()) == 1
    assert all(path.stat().st_size < 700 for path in Path().rglob("*") if path.is_file())
    assert cli(f"{line} -m digits -q")[0] == 0


def test_a_missing_extra_names_its_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "sgfmill.sgf", None)
    Path("a.sgf").write_text("(;B[aa])")
    assert "pip install '.[go]'" in cli("train go .")[2]


def test_the_shell_completes_options(cli, monkeypatch):
    asked = {
        "_CNNVIZ_COMPLETE": "bash_complete",
        "COMP_WORDS": "cnnviz maximize --tru",
        "COMP_CWORD": "2",
    }
    for name, value in asked.items():
        monkeypatch.setenv(name, value)
    assert cli("")[1].split() == ["plain,--trust"]


def test_only_the_command_line_tunes_the_allocator(cli, monkeypatch):
    libc = mock.Mock()
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2"))
    model, load = viz.load("digits"), ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name, **how: load(name, **how) if name else libc)
    viz.maximize(model, viz.Class(0), steps=2)
    assert not libc.mallopt.called
    cli("maximize -m digits --class 0 --steps 2")
    assert libc.mallopt.called


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ("", "inception_v3"),
        ("--class 3", "resnet50"),
        ("--sweep class=3,4", "resnet50"),
        ("--class 3 -m inception_v3", "inception_v3"),
    ],
)
def test_a_class_dream_has_a_default_model_of_its_own(cli, options, model):
    Image.new("L", (64, 64), 90).save("photo.png")
    with mock.patch.object(viz, "load", return_value=viz.load("digits")) as load:
        assert cli(f"dream photo.png {options} --steps 1 -o out.png")[0] == 0
    assert load.call_args.args == (model,)
