"""No run loses work, or replaces a file that nobody named."""

import json
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import cnnviz as viz
from cnnviz.domains.speech.sound import write_sound
from cnnviz.io import outputs
from nets import chain

ARRAY = "maximize -m digits --range 0,1 --class 1 --steps 2"


def contents(folder="."):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def listed(folder):
    records = json.loads(Path(folder, "results.json").read_text())["results"]
    return {each[key] for each in records for key in ("file", "data") if key in each}


def pictures(folder, count=4):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for n in range(count):
        Image.effect_noise((28, 28), 60).save(f"{folder}/{n}.png")


@contextmanager
def disk_with(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp", "webp", "gif", "avif", "heic"])
def test_a_full_disk_leaves_the_old_picture_in_any_format(suffix):
    result = viz.dream(viz.load("digits"), torch.rand(1, 64, 64), steps=1)
    result.save(f"a.{suffix}")
    before = contents()
    with disk_with(len(before[f"a.{suffix}"]) // 2), pytest.raises(viz.Error, match="Cannot write"):
        result.save(f"a.{suffix}")
    assert contents() == before


def test_a_full_disk_is_an_error_for_a_sound():
    with disk_with(5000), pytest.raises(viz.Error, match="Cannot write"):
        write_sound(torch.zeros(8000), 8000, "a.wav")
    assert not contents()


@pytest.mark.parametrize("output", ["a.png", "folder"])
def test_files_that_belong_together_change_together(cli, output):
    cli(f"{ARRAY} -o {output}")
    before = contents()
    with disk_with(3000):  # Room for the picture, but not for its array.
        assert cli(f"{ARRAY} --seed 1 -o {output}")[0] == 1
    assert contents() == before


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif", "gif"])
def test_a_companion_replaces_only_its_own_kind(cli, suffix):
    assert [cli(f"{ARRAY} --seed {seed} -o a.{suffix}")[0] for seed in (0, 1)] == [0, 0]
    np.save("a.npy", np.arange(3))
    before = contents()
    status, _, said = cli(f"{ARRAY} -o a.{suffix}")
    assert status == 1 and "a.npy" in said and "input 1x28x28" not in said
    with pytest.raises(viz.Error, match="would replace"):
        viz.maximize(viz.load("digits", value_range=(0, 1)), viz.Class(1), steps=1).save("a.png")
    assert contents() == before


def test_a_private_file_stays_private(cli):
    Path("a.png").touch(0o600)
    cli("kernels -m digits -o a.png")
    assert Path("a.png").stat().st_mode & 0o777 == 0o600 and Image.open("a.png").width


def test_overlapping_runs_take_a_default_name_each(cli, monkeypatch):
    real = viz.Maximizer

    def overtaken(*args, **options):
        Path("maximize.png").write_text("the other run's")
        return real(*args, **options)

    monkeypatch.setattr(viz, "Maximizer", overtaken, raising=False)
    assert cli("maximize -m digits --class 1 --steps 1")[1] == "maximize-2.png\n"
    assert Path("maximize.png").read_text() == "the other run's"
    with outputs.claimed("a", ".png") as one, outputs.claimed("a", ".png") as other:
        assert one != other
    assert not list(Path().glob("a*"))


def test_a_rerun_sets_aside_what_is_left_of_the_last_and_spares_other_files(cli):
    Path("out").mkdir()
    Path("out/class-2.npy").write_text("mine")
    cli(f"{ARRAY} --class 1,2,3 -o out")
    first = contents("out")
    cli(f"{ARRAY} --class 1 --seed 5 -o out")
    assert listed("out") == {"class-1.png", "class-1.npy"}
    present = {path.name for path in Path("out").iterdir()}
    assert present == listed("out") | {"results.json", "grid.png", "earlier", "class-2.npy"}
    assert Path("out/class-2.npy").read_text() == "mine"
    assert Path("out/earlier/class-3.png").read_bytes() == first["out/class-3.png"]


@pytest.mark.parametrize("name", ["results.json", "grid.png"])
def test_a_record_of_someone_elses_is_not_replaced(cli, name):
    Path("out").mkdir()
    Path("out", name).write_text('{"accuracy": 0.9}')
    status, _, said = cli(f"{ARRAY} -o out")
    assert status == 1 and "not from cnnviz" in said and len(contents()) == 1


def test_an_old_record_cannot_move_files_from_outside_its_folder(cli):
    cli(f"{ARRAY} -o out")
    Path("mine.png").touch()
    record = Path("out/results.json")
    record.write_text(record.read_text().replace('"class-1.png"', '"../mine.png"'))
    assert cli(f"{ARRAY} -o out")[0] == 0 and Path("mine.png").exists()


def test_sigterm_saves_what_ctrl_c_saves():
    line = "-m cnnviz_cli maximize -m digits --class 3 --steps 100000 -o out"
    with subprocess.Popen([sys.executable, *line.split()], stderr=subprocess.PIPE) as process:
        process.stderr.readline()
        time.sleep(1)
        process.terminate()
        process.terminate()
        assert process.wait(60) == 143
    assert listed("out") == {"class-3.png"}


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_waits_for_the_saving(cli, monkeypatch, number, status):
    real = viz.Result.save

    def disturbed(*args, **options):
        signal.raise_signal(number)
        return real(*args, **options)

    monkeypatch.setattr(viz.Result, "save", disturbed)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert cli("maximize -m digits --class 1 --steps 1 -o a.png")[:2] == (status, "a.png\n")
    finally:
        signal.signal(signal.SIGINT, before)


def test_an_interrupted_training_keeps_its_model_and_spares_a_finished_one(cli, monkeypatch):
    pictures("d/a"), pictures("d/b")
    real = viz.train

    def stop(state):
        if state.epoch == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(viz, "train", lambda **given: real(**given | {"progress": stop}), False)
    line = "train images d --size 16 -o m.safetensors"
    assert cli(line)[:2] == (130, "m.safetensors\n")
    assert cli(line)[:2] == (130, "m-interrupted.safetensors\n")
    with pytest.raises(viz.Interrupted) as interruption:
        viz.train(kind="images", data="d", size=16)
    kept = interruption.value.result
    assert kept.description.training.items() >= {"interrupted": True, "epochs": 2}.items()
    assert torch.equal(viz.load("m.safetensors").module.fc.weight, kept.module.fc.weight)


def test_names_that_are_not_utf8_or_are_windows_devices(cli):
    pictures("d", 2)
    Path("d/0.png").rename("d/caf\udce9.png")
    for line in (
        "attribute d",
        "exemplars d --class 1 --no-synthetic",
        "atlas --data d --filter 0",
    ):
        steps = "" if line.startswith("attribute") else "--steps 1"
        assert cli(f"{line} -m digits {steps} -o {line.split()[0]}")[0] == 0
    model = viz.Model(chain(aux=nn.Conv2d(1, 2, 3)), (1, 8, 8))
    viz.atlas(model, "site", layers="aux", steps=1)
    viz.kernels(model).save("kernels")
    assert Path("site/units/_aux/1.json").exists()
    assert outputs.portable("con.0-filter") == "_con.0-filter" != outputs.portable("conv1")


def test_a_folders_evidence_is_not_held_in_memory_and_its_figure_promises_no_file(monkeypatch):
    monkeypatch.setattr("cnnviz.io.spool.IN_MEMORY", 1)
    pictures("d", 30)
    model = viz.load("digits")
    found = viz.attribute(model, "d", method="saliency")
    assert not any(torch.is_tensor(v) for each in found.evidence for v in vars(each).values())
    (alone,) = viz.attribute(model, "d/9.png", method="saliency").evidence
    assert torch.equal(found.evidence[-1].input, alone.input)
    torch.testing.assert_close(found.evidence[-1].values, alone.values, atol=1e-4, rtol=1e-3)
    words = " ".join(text.get_text() for text in found.figure().axes[0].texts)
    assert "6 more rows" in words and "results.json" not in words


def test_a_plot_takes_no_results_name_and_a_rerun_renews_fools_figure(cli):
    for _ in range(2):
        assert cli("maximize -m digits --class 1 --steps 2 -o o --plot o/class-1.png")[0] == 0
        assert cli("fool -m digits --class 1 -o f.png")[1].split() == ["f.png", "f-figure.png"]
    assert listed("o") == {"class-1-2.png"}
    assert "Two outputs" in cli("maximize -m digits --class 1 -o o --plot o/grid.png")[2]


def test_an_impossible_name_is_a_message(cli):
    Path("loop.png").symlink_to("loop.png")
    for name in ("loop.png", "a" * 300 + ".png", "a" * 300):
        assert "Cannot write" in cli(f"kernels -m digits -o {name}")[2]
