import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch import nn

import cnnviz as viz
from nets import chain, output_of, small_cnn, small_model

COMMAND = ["-m", "cnnviz_cli", "atlas", "-m", "digits", "--steps", "30", "--batch-size", "4"]
UNITS = 25 + 50 + 10


def records(folder):
    paths = (path for path in Path(folder).glob("units/*/*.json") if path.stem.isdecimal())
    return {(path.parent.name, int(path.stem)): json.loads(path.read_text()) for path in paths}


def page(folder, name):
    text = Path(folder, f"pages/{name}.js").read_text()
    return json.loads(text[text.index(",") + 1 : text.rindex(")")])


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*") if path.is_file()}


def finished_files(folder):
    done = records(folder)
    return {
        path: stamp
        for path, stamp in stamps(folder).items()
        if (
            path.parent.name,
            int(number) if (number := path.stem.split("-")[0]).isdecimal() else -1,
        )
        in done
    }


def test_scores_are_maximizes_and_real_examples_the_best():
    module, data = small_cnn(), torch.randint(256, (20, 3, 24, 24)) / 255
    model = viz.Model(module, (3, 24, 24))
    done = viz.atlas(model, "site", data=data, steps=8)
    assert (done.units, done.drawn, done.index) == (24, 24, Path("site/index.html"))
    assert [layer["name"] for layer in page("site", "model")["layers"]] == [
        "relu1",
        "relu2",
        viz.LOGITS,
    ]
    units = page("site", "layer-relu2")
    expected = viz.maximize(model, viz.Filter("relu2"), steps=8).scores
    assert [units[str(n)]["filter"]["score"] for n in range(12)] == pytest.approx(
        expected.tolist(), rel=0.02
    )
    scores = output_of(module, "relu2", data).mean((2, 3))
    unit = scores.std(0).argmax().item()
    real = units[str(unit)]["real"]
    assert (
        real["examples"][0]["name"] == str(scores[:, unit].argmax().item())
        and sum(real["counts"]) == 20
    )


def test_planted_wiring_twins_and_dead_units_are_found():
    module = chain(
        a=nn.Conv2d(3, 4, 3, bias=False), first=nn.ReLU(), b=nn.Conv2d(4, 3, 1), second=nn.ReLU(),
        mean=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), fc=nn.Linear(3, 3),
    )  # fmt: skip
    module.a.weight.data[3] = 5 * module.a.weight.data[1]
    module.a.weight.data[2] = -module.a.weight.data[1]
    module.b.weight.data = torch.tensor([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]]).view(
        3, 4, 1, 1
    )
    module.b.bias.data = torch.tensor([0.0, 0, -1])
    module.fc.weight.data = torch.tensor([[0.0, -1, 0], [0, 2, 0], [1, 0, 0]])
    viz.atlas(
        viz.Model(module, (3, 12, 12), mean=0.5), "site", layers=["second", "first"], steps=40
    )
    first, second = page("site", "layer-first"), page("site", "layer-second")
    assert {
        unit: [t[0] for t in each["twins"]] for unit, each in first.items() if "twins" in each
    } == {"1": [3], "3": [1]}
    assert second["1"]["feeds"] == [[2, 1]] and second["2"]["filter"]["status"] == "dead"
    assert second["1"]["pushes"] == [
        [1, pytest.approx(2 * second["1"]["filter"]["score"], rel=1e-3)]
    ]
    assert [(each["dead"], each["twins"]) for each in page("site", "model")["layers"]] == [
        (0, 1),
        (1, 0),
    ]


def test_a_finished_atlas_redoes_nothing_and_takes_more_layers():
    viz.atlas(small_model(), "site", layers="relu2", steps=2)
    before, plans = stamps("site"), []
    again = viz.atlas(small_model(), "site", layers="relu2", steps=2, progress=plans.append)
    assert again.drawn == 0 and stamps("site") == before and plans[0].settings["units"] == 0
    assert (
        viz.atlas(
            small_model(), "site", layers="conv1", steps=2, data=torch.rand(3, 3, 24, 24)
        ).drawn
        == 8
    )
    assert [layer["name"] for layer in page("site", "model")["layers"]] == ["conv1", "relu2"]


def test_other_weights_settings_and_data_are_refused():
    options = {"layers": "conv1", "filters": 0, "steps": 2, "data": torch.rand(2, 3, 24, 24)}
    viz.atlas(small_model(), "site", **options)
    before, retrained = stamps("site"), small_model()
    retrained.module.fc.bias.data += 1e-3
    for model, change, named in [
        (retrained, {}, "weights"),
        (small_model(mean=0.5), {}, "mean"),
        (small_model(), {"seed": 1}, "seed"),
        (small_model(), {"data": torch.rand(2, 3, 24, 24)}, "data"),
    ]:
        with pytest.raises(viz.Error, match=f"made with other {named}"):
            viz.atlas(model, "site", **options | change)
    assert stamps("site") == before


def test_files_of_others_are_left_alone():
    Path("site").mkdir()
    for name in ("index.html", "notes.txt"):
        Path("site", name).write_text("mine")
    with pytest.raises(viz.Error, match=r"already holds index\.html"):
        viz.atlas(small_model(), "site", layers="conv1", steps=1)
    Path("site/index.html").unlink()
    viz.atlas(small_model(), "site", layers="conv1", steps=1)
    assert Path("site/notes.txt").read_text() == "mine"


def test_the_command_on_a_page_redraws_the_unit(cli):
    status, out, err = cli("atlas -m digits --std 0.25 --layer relu2 --filter 3 --steps 9 -o site")
    assert (status, out) == (
        0,
        "site/index.html\n",
    ) and "Drawing 1 of the 1 units in relu2: about" in err
    arguments = shlex.join(page("site", "model")["arguments"])
    cli(f"maximize {arguments} --layer relu2 --filter 3 --steps 9 --seed 0 -o again.png")
    assert (
        Image.open("again.png").tobytes() == Image.open("site/units/relu2/3-filter.png").tobytes()
    )


def wait_for_units(folder, count, process):
    while len(records(folder)) < count:
        assert process.poll() is None
        time.sleep(0.02)


def test_after_a_kill_only_unfinished_units_are_drawn(cli):
    with subprocess.Popen([sys.executable, *COMMAND, "-q", "-o", "site"]) as process:
        wait_for_units("site", 10, process)
        process.kill()
    kept, done = finished_files("site"), len(records("site"))
    assert done < UNITS and page("site", "model")["layers"][0]["drawn"] > 0
    assert f"Drawing {UNITS - done} of" in cli(" ".join(COMMAND[2:]), "-o", "site")[2]
    assert len(records("site")) == UNITS and kept.items() <= stamps("site").items()


def test_two_ranks_draw_every_unit_once_and_a_killed_one_costs_only_its_own(cli):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    loopback = [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    launch = [*torchrun, *loopback, *COMMAND, "-o", "two"]
    with subprocess.Popen(launch, stderr=subprocess.DEVNULL) as process:
        wait_for_units("two", 16, process)
        os.kill(
            pytest.importorskip("psutil").Process(process.pid).children()[-1].pid, signal.SIGKILL
        )
    kept, done = finished_files("two"), len(records("two"))
    said = subprocess.run(launch, capture_output=True, text=True, check=True).stderr
    shares = [int(line.split()[1]) for line in said.splitlines() if line.startswith("Drawing")]
    assert (
        len(shares) == 2 and sum(shares) == UNITS - done and kept.items() <= stamps("two").items()
    )
    assert sum(layer["drawn"] for layer in page("two", "model")["layers"]) == UNITS

    cli(" ".join(COMMAND[2:]), "-o", "one")
    one, two = (
        [each["filter"]["score"] for _, each in sorted(records(f).items())] for f in ("one", "two")
    )
    assert two == pytest.approx(one, rel=0.05, abs=0.01)


def test_an_atlas_is_not_put_among_its_own_data():
    Image.new("RGB", (24, 24)).save("a.png")
    with pytest.raises(viz.Error, match="would be read as data"):
        viz.atlas(small_model(), "site", data=".")


def test_other_code_or_arguments_are_refused_and_a_new_comment_is_not(cli):
    code = "from torch import nn\nNet = lambda act: nn.Sequential(nn.Conv2d(1, 4, 3), act)\n"
    line = "atlas --input-shape 1x12x12 --layer 0 --steps 2 -o site -m"
    Path("net.py").write_text(code)
    assert cli(line, "net.py:Net(nn.LeakyReLU(0.1))", "--filter", 0)[0] == 0
    assert "net.py:Net(nn.LeakyReLU(0.1))" in page("site", "model")["arguments"]
    for other in ("nn.LeakyReLU(0.12)", "nn.Tanh()"):
        assert "other model code" in cli(line, f"net.py:Net({other})")[2]
    Path("net.py").write_text(code.replace("4, 3)", "4, 3, padding=1)"))
    assert "other model code" in cli(line, "net.py:Net(nn.LeakyReLU(0.1))")[2]
    Path("net.py").write_text(f"# A comment.\n{code}")
    assert cli(line, "net.py:Net(nn.LeakyReLU(0.1))")[0] == 0 and len(records("site")) == 4


def test_data_is_known_by_its_content():
    def build(output, data):
        return viz.atlas(small_model(), output, layers="relu1", filters=0, steps=1, data=data)

    Path("d").mkdir()
    Image.new("RGB", (24, 24), "red").save("d/a.bmp")
    build("one", "d")
    Path("d/a.bmp").touch()
    assert build("one", "d").drawn == 0
    Image.new("RGB", (24, 24), "blue").save("d/a.bmp")
    tensors = torch.rand(20, 3, 24, 24)
    for _ in range(2):
        build("two", torch.utils.data.DataLoader(tensors, 4, shuffle=True))
    tensors[-1] /= 2
    for output, data in (("one", "d"), ("two", torch.utils.data.DataLoader(tensors, 4))):
        with pytest.raises(viz.Error, match="other data"):
            build(output, data)


def test_a_loader_that_is_said_to_be_normalized_is_taken_as_that():
    model = viz.Model(small_cnn(), (3, 24, 24), mean=0.4, std=0.2)
    loader = torch.utils.data.DataLoader(torch.rand(6, 3, 24, 24) - 0.5, 2)
    made = viz.atlas(model, "site", layers="relu1", filters=0, steps=1, data=viz.Normalized(loader))
    assert made.problems == [] and page("site", "model")["settings"]["data"]["examples"] == 6


def test_only_true_copies_are_duplicates():
    module = chain(
        conv=nn.Conv2d(1, 32, 3), relu=nn.ReLU(), mean=nn.AdaptiveAvgPool2d(1),
        flat=nn.Flatten(), fc=nn.Linear(32, 30),
    )  # fmt: skip
    for part, scale in ((module.conv, 3), (module.fc, 1)):
        part.weight.data[7], part.bias.data[7] = scale * part.weight[2], scale * part.bias[2]
        part.weight.data[9] = part.weight[4] + 0.25 * part.weight[5]
        part.bias.data[9] = part.bias[4]
    viz.atlas(viz.Model(module, (1, 28, 28)), "site", layers="relu", classes=True, steps=12)
    for layer, scale in zip(page("site", "model")["layers"], (3, 1), strict=True):
        units = page("site", f"layer-{layer['slug']}")
        twins = {unit: each["twins"] for unit, each in units.items() if "twins" in each}
        assert twins == {"2": [[7, scale]], "7": [[2, pytest.approx(1 / scale, 1e-3)]]}


def test_a_rescan_replaces_every_units_examples_and_draws_nothing():
    def build(layer, count, **options):
        data = torch.rand(count, 3, 24, 24)
        return viz.atlas(small_model(), "site", layers=layer, steps=1, data=data, **options)

    build("relu1", 3), viz.atlas(small_model(), "site", layers="relu2", steps=1)
    with pytest.raises(viz.Error, match="--rescan"):
        build("relu2", 5)
    assert build("relu2", 5, rescan=True).drawn == 0
    assert [layer["examples"] for layer in page("site", "model")["layers"]] == [5, 5]
