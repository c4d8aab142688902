import json
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch import nn

import cnnviz as viz
from cnnviz.io.pixels import to_picture
from nets import chain, output_of, small_cnn, small_model, template_model


def test_minimize_finds_the_opposite_and_reports_the_units_own_score():
    template = torch.randn(1, 8, 8)
    result = viz.maximize(template_model(template), viz.Class(0), minimize=True, raw=True)
    assert torch.equal(result.inputs[0], (template < 0).float()) and result.units == ["class 0"]
    torch.testing.assert_close(result.scores[0], template.clamp(max=0).sum())
    assert result.history[-1] < result.history[0]


def test_minimize_pushes_a_relus_unit_on_below_zero():
    module = chain(conv=nn.Conv2d(1, 1, 3), relu=nn.ReLU())
    module.conv.weight.data.fill_(1)
    module.conv.bias.data.fill_(-6)
    result = viz.maximize(
        viz.Model(module, (1, 3, 3)), viz.Filter("relu", 0), minimize=True, raw=True
    )
    assert result.status == ["ok"] and not result.inputs.any()


def test_diverse_pictures_differ_more_than_seeds_do():
    module = small_cnn()
    model, unit = viz.Model(module, (3, 24, 24)), viz.Filter("relu2", [3, 7])

    def likeness(inputs):
        """Of their colours and their spectra, which the optimizer never sees."""
        spectra = torch.fft.rfft2(inputs - 0.5).abs().flatten(1)
        return torch.corrcoef(spectra)[0, 1]

    diverse = viz.maximize(model, unit, diverse=2, steps=60)
    seeds = [viz.maximize(model, unit, seed=seed, steps=60).inputs for seed in (0, 1)]
    assert diverse.units[:3] == ["relu2 filter 3", "relu2 filter 3 (2)", "relu2 filter 7"]
    assert (diverse.scores > diverse.scores_before).all()
    assert likeness(diverse.inputs[:2]) < likeness(torch.stack([each[0] for each in seeds]))


def test_interpolation_scores_even_shares_of_two_units():
    module = small_cnn()
    result = viz.maximize(
        viz.Model(module, (3, 24, 24)), viz.Class([1, 3]), interpolate=3, steps=20
    )
    logits = module(result.inputs)
    assert result.units == ["class 1", "50% class 3", "class 3"]
    torch.testing.assert_close(
        result.scores, logits[:, 1].lerp(logits[:, 3], torch.tensor([0, 0.5, 1]))
    )
    across = viz.Blend(viz.Filter("conv1", 0), viz.Neuron("conv2", 1), 4)
    assert len(viz.maximize(small_model(), across, steps=2)) == 4
    with pytest.raises(viz.Error, match="name two, not 3"):
        viz.maximize(small_model(), viz.Class(range(3)), interpolate=3)


def test_accentuation_keeps_the_photo_in_sight():
    photo = torch.linspace(0.1, 0.9, 24).expand(3, 24, 24)
    result = viz.maximize(small_model(), viz.Class(2), accentuate=photo, steps=60)
    likeness = torch.corrcoef(torch.stack([photo.flatten(), result.inputs.flatten()]))[0, 1]
    assert likeness > 0.85 and result.scores > result.scores_before


def test_transparency_clears_what_the_unit_ignores():
    template = torch.zeros(3, 32, 32)
    template[:, 8:24, 8:24] = torch.randn(3, 16, 16)
    result = viz.maximize(template_model(template), viz.Class(0), transparent=True, steps=10)
    (picture,) = result.pictures()
    assert picture.getpixel((16, 16))[3] > 200 and picture.getpixel((0, 0))[3] == 0
    assert picture.convert("RGB").tobytes() == to_picture(result.inputs[0]).tobytes()


def test_trust_tells_a_brittle_picture_from_a_sturdy_one():
    checks = ((torch.arange(32)[:, None] + torch.arange(32)) % 2 - 0.5).expand(3, 32, 32)
    blob = torch.zeros(3, 32, 32)
    blob[:, 8:24, 8:24] = 1
    brittle, sturdy = (
        viz.maximize(template_model(each), viz.Class(0), raw=True, trust=True, steps=30).trust[0]
        for each in (checks, blob)
    )
    assert abs(brittle["survives"]) < 0.2 and sturdy["survives"] > 0.75


@pytest.mark.parametrize("sign", [1, -1])
def test_rank_and_best_real_match_brute_force(sign):
    module, data = (
        small_cnn(),
        (torch.rand(30, 3, 24, 24) ** torch.rand(30, 3, 1, 1) * 255).round() / 255,
    )
    model, units = viz.Model(module, (3, 24, 24)), [2, 9]
    result = viz.maximize(model, viz.Filter("conv2", units), data=data, minimize=sign < 0, steps=5)
    own, real = (sign * output_of(module, "conv2", x).mean((2, 3)) for x in (result.inputs, data))
    for row, (unit, trust) in enumerate(zip(units, result.trust, strict=True)):
        assert (trust["rank"], trust["of"]) == ((own[row] >= own[row, unit]).sum(), 12)
        assert trust["real"] == str(real[:, unit].argmax().item())
        assert trust["real_score"] == pytest.approx(sign * real[:, unit].max().item(), abs=1e-5)


def test_trust_on_the_command_line_with_a_broken_picture(cli):
    Path("real/sub").mkdir(parents=True)
    Image.new("L", (40, 30), 200).save("real/sub/a.png")
    Path("real/bad.jpg").write_text("no")
    status, _, err = cli("maximize -m digits --class 3 --steps 5 --data real -o out")
    (record,) = json.loads(Path("out/results.json").read_text())["results"]
    assert status == 1 and "bad.jpg" in err and record["trust"]["real"] == "sub/a.png"
    assert record["trust"].keys() == {"survives", "rank", "of", "real", "real_score"}


def test_an_invertible_layer_gives_the_picture_back_and_a_mean_only_its_colour():
    module = chain(mix=nn.Conv2d(3, 8, 1), mean=nn.AdaptiveAvgPool2d(1))
    photo = torch.rand(3, 4, 4).repeat_interleave(4, 1).repeat_interleave(4, 2) * 0.6 + 0.2
    result = viz.invert(viz.Model(module, (3, 16, 16)), photo, ["mix", "mean"], raw=True)
    kept, lost = (result.inputs - photo).abs().mean((1, 2, 3))
    assert kept < 0.02 and lost > 0.1 and (result.scores > 0.999).all()
    torch.testing.assert_close(result.inputs[1].mean((1, 2)), photo.mean((1, 2)), atol=0.02, rtol=0)


def test_invert_on_the_command_line(cli):
    to_picture(torch.rand(1, 28, 28)).save("in.png")
    status, out, _ = cli("invert in.png -m digits --layer relu1 --layer fc1 --steps 30 -o out")
    records = json.loads(Path("out/results.json").read_text())["results"]
    assert (status, out) == (0, "out\n") and [each["layer"] for each in records] == ["relu1", "fc1"]
    assert all(each["score_before"] < each["score"] <= 1 for each in records)


def test_minimize_lowers_a_function_of_the_input_and_leaves_the_dead_dead():
    dark = viz.maximize(small_model(), lambda a: a.input.mean((1, 2, 3)), minimize=True, raw=True)
    assert dark.scores == 0
    module = chain(conv=nn.Conv2d(3, 1, 3), relu=nn.ReLU())
    module.conv.weight.data.zero_()
    module.conv.bias.data.fill_(-1)
    options = {"minimize": True, "l2": 1, "start": torch.rand(3, 8, 8).round(), "steps": 30}
    assert viz.maximize(viz.Model(module, (3, 8, 8)), viz.Filter("relu"), **options).status == [
        "dead"
    ]


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("by_blend", [False, True])
def test_a_blends_penalty_is_a_cost_and_no_part_of_its_score(minimize, by_blend):
    module, options = small_cnn(), {"minimize": minimize, "raw": True, "steps": 60}
    model, penalty = viz.Model(module, (3, 24, 24)), 10 * viz.L2()
    if by_blend:
        blend = viz.Blend(viz.Class(1) - penalty, viz.Class(3) - penalty, 3)
        result = viz.maximize(model, blend, **options)
    else:
        result = viz.maximize(model, viz.Class([1, 3]) - penalty, interpolate=3, **options)
    logits = module(result.inputs)
    expected = logits[:, 1].lerp(logits[:, 3], torch.tensor([0, 0.5, 1]))
    torch.testing.assert_close(result.scores, expected)
    assert (result.inputs - 0.5).abs().max() < 0.05
