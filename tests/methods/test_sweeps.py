"""Contact sheets, and masks with soft edges."""

import json
from pathlib import Path

import pytest
import torch
from PIL import Image

import cnnviz as viz
from cnnviz.io.pixels import to_picture
from nets import small_model

PHOTO = (torch.rand(3, 40, 96) * 255).round() / 255


def test_each_cell_is_what_its_own_call_gives():
    model, unit = small_model(), viz.Filter("conv2", [1, 2])
    swept = viz.maximize(model, unit, steps=3, sweep={"seed": [0, 1], "l1": [0, 0.5, 1]})
    assert (len(swept), swept.columns) == (12, 3)
    assert swept.outcomes[10].caption.endswith("seed=1, l1=0.5")
    alone = viz.maximize(model, unit, steps=3, seed=1, l1=0.5)
    assert torch.equal(swept.inputs[[4, 10]], alone.inputs)
    dreams = viz.dream(model, PHOTO, steps=2, sweep={"strength": [1, 3]})
    assert torch.equal(dreams.inputs[1], viz.dream(model, PHOTO, steps=2, strength=3).inputs[0])


def test_ctrl_c_keeps_the_cases_so_far():
    def stop(state):
        if state.settings["seed"] == 1 and state.done:
            raise KeyboardInterrupt

    with pytest.raises(viz.Interrupted) as caught:
        viz.maximize(small_model(), viz.Class(0), steps=3, sweep={"seed": range(3)}, progress=stop)
    assert [each.details["sweep"] for each in caught.value.result.outcomes] == ["seed=0", "seed=1"]


@pytest.mark.parametrize(
    ("line", "labels"),
    [
        ("maximize --filter 3 --sweep layer=relu1,relu2", ["layer=relu1", "layer=relu2"]),
        ("maximize --class 3 --sweep flip=true,false", ["flip=true", "flip=false"]),
        ("dream a.png --sweep layer=relu1,relu2:2", ["layer=relu1", "layer=relu2:2"]),
        ("style a.png --sweep style=a.png,b.png", ["style=a.png", "style=b.png"]),
        ("dream a.png b.png --sweep strength=1,2", ["strength=1", "strength=2"] * 2),
    ],
)
def test_a_sweep_on_the_command_line(cli, line, labels):
    for name in "ab":
        to_picture(torch.rand(1, 40, 40)).save(f"{name}.png")
    assert cli(f"{line} -m digits --steps 3 -o out/")[0] == 0
    records = json.loads(Path("out/results.json").read_text())["results"]
    assert [record["sweep"] for record in records] == labels
    assert len({Image.open(Path("out", record["file"])).tobytes() for record in records}) == len(
        labels
    )


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("seed", "should look like"),
        ("model=a,b", "cannot vary"),
        ("sead=1,2", "Nearest: seed"),
        ("seed=0,1 --sweep seed=2,3", "twice"),
        ("seed=1,x", "not a valid integer"),
        ("seed=1,1", "must differ"),
        ("steps=3,0", "steps must be"),
    ],
)
def test_a_mistake_in_a_sweep_is_named_before_any_work(cli, sweep, message):
    status, _, err = cli(f"maximize -m digits --class 3 --sweep {sweep}")
    assert status and message in err and "on cpu" not in err


@pytest.mark.parametrize("method", ["dream", "style"])
def test_a_feathered_change_fades_across_the_masks_edge(method):
    mask = torch.zeros(40, 96)
    mask[:, :48] = 1
    given = [PHOTO] if method == "dream" else [PHOTO, 0.2 * PHOTO]
    options = {"strength": 8, "steps": 12, "mask": mask, "feather": 12}
    change = (getattr(viz, method)(small_model(), *given, **options).inputs - PHOTO).abs()
    inside, edge, outside = (change[..., at : at + 4].mean() for at in (20, 46, 54))
    assert 0.3 < edge / inside < 0.7 and 0 < outside / inside < 0.2
    assert not change[..., 68:].any()


def test_feather_needs_a_mask():
    with pytest.raises(viz.Error, match="needs a mask"):
        viz.maximize(small_model(), viz.Class(0), feather=3)


def test_values_may_be_arrays_and_are_labelled_briefly():
    Path("masks").mkdir()
    Image.new("L", (8, 8), 255).save("masks/all.png")
    sweep = {"l1": torch.linspace(0, 0.1, 2), "mask": ["masks/all.png", torch.ones(8, 8)]}
    swept = viz.maximize(small_model(), viz.Class(0), steps=2, sweep=sweep)
    labels = [f"class 0, l1={l1}, mask={mask}" for l1 in (0, 0.1) for mask in ("all.png", "#2")]
    assert [line.get_text() for line in swept.plot().legends[0].get_texts()] == labels


def test_inputs_of_several_sizes_are_not_stacked():
    swept = viz.dream(small_model(), PHOTO, steps=1, sweep={"size": [64, 96]})
    assert [each.width for each in swept.pictures()] == [64, 96]
    with pytest.raises(viz.Error, match="differ in size"):
        assert swept.inputs


@pytest.mark.parametrize("options", ["--zoom 2 --sweep seed=0,1", "--sweep zoom=2,3"])
def test_a_zoom_is_not_swept(cli, options):
    to_picture(torch.rand(1, 40, 40)).save("a.png")
    status, _, err = cli(f"dream a.png -m digits --steps 1 {options} -o z.gif")
    assert status and "cannot be swept" in err


@pytest.mark.parametrize("feather", [0, 3])
def test_line_art_is_blank_outside_its_mask(feather):
    mask = torch.zeros(28, 28)
    mask[:, :18] = 1
    drawn = viz.maximize(viz.load("digits"), viz.Class(1), mask=mask, feather=feather).inputs
    assert drawn[..., 23:].max() < 0.02 and drawn.max() > 0.7 and drawn.median() < 0.05
