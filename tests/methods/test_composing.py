"""The parts that a researcher can supply or watch."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import cnnviz as viz
from nets import output_of, small_cnn, small_model, template_model

START = torch.full((1, 8, 8), 128 / 255)


def linear(**options):
    template = torch.randn(1, 8, 8)
    options = {"raw": True, "start": START} | options
    return template, viz.maximize(template_model(template), viz.Class(0), **options)


class Logits(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.logits = nn.Parameter(0.01 * torch.randn(shape))
        self.gain = nn.Parameter(torch.ones(()), requires_grad=False)

    def forward(self):
        return (self.gain * self.logits).sigmoid()


def test_lr_is_the_size_of_the_first_step_and_scales_the_rest():
    template, result = linear(lr=8 / 255, steps=1)
    torch.testing.assert_close(result.inputs[0] - START, template.sign() * 8 / 255)
    settings = linear(lr=0.05, steps=10)[1].settings
    assert (settings["lr"], settings["stages"][-1]["final_lr"]) == (0.05, pytest.approx(0.0025))


@pytest.mark.parametrize("maximize", [False, True])
def test_a_torch_optimizer_takes_its_own_steps(maximize):
    def sgd(parameters):
        return torch.optim.SGD(parameters, 0.01, momentum=0.5, maximize=maximize)

    template, result = linear(optimizer=sgd, steps=3)
    # Two steps in the first stage, with momentum, and one in the second.
    expected = START + 0.01 * (1 + 1.5 + 1) * template / template.square().mean().sqrt()
    torch.testing.assert_close(result.inputs[0], expected, atol=0.51 / 255, rtol=0)
    assert (result.settings["optimizer"], result.settings["lr"]) == ("SGD", 0.01)
    assert result.settings["stages"][0]["optimizer_options"]["momentum"] == 0.5


@pytest.mark.parametrize("name", ["Adam", "AdamW", "Adagrad", "RMSprop", "Rprop", "NAdam", "LBFGS"])
@pytest.mark.parametrize("canvas", ["pixel", "fourier"])
def test_every_kind_of_torch_optimizer_raises_the_score(name, canvas):
    options = {"optimizer": getattr(torch.optim, name), "lr": 0.05, "canvas": canvas}
    result = viz.maximize(small_model(), viz.Filter("conv2", [0, 1]), steps=6, **options)
    assert (result.scores > result.scores_before).all() and result.history.shape == (6, 2)
    assert not any("fallback" in each.details for each in result.outcomes)


def test_lbfgs_with_a_line_search_finds_a_closed_form():
    def lbfgs(parameters):
        return torch.optim.LBFGS(parameters, line_search_fn="strong_wolfe")

    template = torch.rand(1, 8, 8) + 0.5
    result = viz.maximize(
        template_model(template), viz.Class(0), raw=True, l2=2, optimizer=lbfgs, steps=3
    )
    expected = template / template.square().mean().sqrt() / 4
    torch.testing.assert_close(result.inputs[0], expected, atol=1 / 255, rtol=0)


def test_a_module_as_canvas_moves_as_under_a_plain_torch_loop():
    template, canvas = torch.randn(1, 8, 8), Logits(1, 1, 8, 8)
    twin, model = copy.deepcopy(canvas), template_model(template)
    result = viz.maximize(model, viz.Class(0), canvas=canvas, raw=True, steps=30, lr=0.1)
    adam = torch.optim.Adam([twin.logits], 0.1)
    for _ in range(30):
        adam.zero_grad()
        (-(twin() * template).sum() / template.square().mean().sqrt()).backward()
        adam.step()
    torch.testing.assert_close(canvas.logits, twin.logits, atol=1e-4, rtol=0)
    torch.testing.assert_close(result.inputs, canvas().detach(), atol=0.51 / 255, rtol=0)
    assert canvas.gain == 1 and canvas.logits.grad is None and result.settings["canvas"] == "Logits"


@pytest.mark.parametrize(
    ("objective", "count"),
    [
        (viz.Class(1), 3),
        (viz.Neuron("conv2", [0, 1]), 2),
        ([viz.Filter("conv1", 0), viz.Class(2)], 2),
    ],
)
def test_a_module_gives_the_batch_and_its_size(objective, count):
    canvas = Logits(count, 3, 30, 34)
    result = viz.maximize(small_model(), objective, canvas=canvas, steps=12, lr=0.2, trust=True)
    torch.testing.assert_close(result.inputs, canvas().detach(), atol=0.51 / 255, rtol=0)
    # Later pictures of one unit give up score to be unlike the first.
    firsts = torch.tensor([not unit.endswith(")") for unit in result.units])
    assert len(set(result.units)) == count and (result.scores > result.scores_before)[firsts].all()


def test_a_module_serves_invert_and_style():
    photo = torch.rand(3, 24, 24)
    inverted = viz.invert(small_model(), photo, "conv1", canvas=Logits(3, 24, 24), lr=0.1, steps=60)
    styled = viz.style(
        small_model(), photo, photo**3, canvas=Logits(1, 3, 24, 24), lr=0.1, steps=20
    )
    assert inverted.scores > 0.9 and styled.scores > styled.scores_before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"canvas": nn.Linear(2, 2)}, "no arguments"),
        ({"canvas": Logits(1, 3, 24, 24).requires_grad_(False)}, "no parameter"),
        ({"canvas": Logits(1, 1, 24, 24)}, r"\(samples, 3"),
        ({"canvas": Logits(3, 3, 24, 24)}, "3 samples for 2 units"),
        ({"canvas": Logits(2, 3, 24, 24), "blur": 1}, "without blur"),
        ({"canvas": Logits(2, 3, 24, 24), "diverse": 2}, "cannot go with"),
        ({"canvas": Logits(2, 3, 24, 24), "size": 32}, "not the size"),
        ({"optimizer": "adam"}, "function of the parameters"),
        ({"optimizer": lambda _: None}, "torch optimizer"),
        ({"lr": -1}, "lr must be"),
        ({"surrogate": False, "focus": 1}, "true gradients"),
        ({"constraints": viz.Guidance()}, "takes a viz.Constraints"),
        ({"constraints": {"steps": 3}}, "as a keyword"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(viz.Error, match=message):
        viz.maximize(small_model(), viz.Class([0, 1]), **options)


def shaken(x):
    return x + 0.05 * torch.randn_like(x)


@pytest.mark.parametrize("objective", [viz.Filter("conv1", [0, 1]), viz.Neuron("conv2", 3, (2, 2))])
@pytest.mark.parametrize("options", [{}, {"minimize": True}, {"transforms": [shaken]}])
def test_a_run_step_by_step_is_the_same_as_a_call(objective, options):
    maximizer = viz.Maximizer(viz.Model(small_cnn(), (3, 96, 96)), objective, steps=8, **options)
    run, steps = maximizer.run(), []
    with torch.no_grad():
        for step in run:
            assert not torch.is_grad_enabled()
            torch.rand(3)
            steps.append(step)
            run.result()
    whole = maximizer()
    assert torch.equal(run.result().inputs, whole.inputs) and "interrupted" not in whole.settings
    assert torch.equal(torch.stack([step.scores for step in steps[:8]]), whole.history)
    assert {step.inputs.shape for step in steps} == {whole.inputs.shape}
    assert torch.equal(steps[-1].inputs, whole.inputs) and run.done == run.total


@pytest.mark.parametrize("method", ["maximize", "dream", "style"])
def test_a_run_can_be_left_and_taken_up_again(method):
    photo, model = torch.rand(3, 40, 40), small_model()
    start = {
        "maximize": lambda: viz.Maximizer(model, viz.Class(0), steps=9).run(),
        "dream": lambda: viz.Dreamer(model, steps=9).run(photo),
        "style": lambda: viz.Stylist(model, photo**2, steps=9).run(photo),
    }[method]
    run, state = start(), torch.get_rng_state()
    assert run.result().scores == run.result().scores_before
    for step in run:
        if step.number == 4:
            break
    early = run.result()
    assert torch.equal(early.inputs, step.inputs) and len(early.history) == 4
    assert early.settings["interrupted"] and torch.equal(torch.get_rng_state(), state)
    assert torch.equal(run.finish().inputs, start().finish().inputs)


def test_each_item_of_a_list_gets_the_picture_that_it_gets_alone():
    model = small_model()
    units = [
        viz.Filter("conv2", 3),
        viz.Class(1),
        viz.Neuron("conv1", 2),
        viz.Filter("conv2", [7, 1]),
    ]
    together = viz.maximize(model, units, steps=4)
    alone = [viz.maximize(model, each, steps=4) for each in units]
    assert together.units == [unit for each in alone for unit in each.units]
    expected = torch.cat([each.inputs for each in alone])
    assert (together.inputs - expected).abs().mean((1, 2, 3)).max() < 0.004
    assert [each.width for each in together.pictures()] == [24, 24, 3, 24, 24]
    records = json.loads((together.save("out") / "results.json").read_text())["results"]
    assert "settings" not in records[0] and records[1]["settings"]["crop"] == 0.08
    assert len(viz.Maximizer(model, units).planners) == 3


def test_a_list_serves_attribution_and_interpolation():
    model, x = small_model(), torch.rand(3, 24, 24)
    units = [viz.Filter("relu1", 3), viz.Class(1)]
    alone = torch.cat([viz.attribute(model, x, each).maps for each in units])
    torch.testing.assert_close(viz.attribute(model, x, units).maps, alone)
    blend = viz.maximize(model, units, interpolate=3, steps=2)
    assert blend.units == ["relu1 filter 3", "50% class 1", "class 1"]


def test_a_cosine_direction_is_torchs_cosine_at_each_position():
    module, vectors = small_cnn(), 5 * torch.randn(2, 12)
    direction = viz.Direction("relu2", vectors, cosine=True)
    result = viz.maximize(viz.Model(module, (3, 24, 24)), direction, steps=20)
    maps = output_of(module, "relu2", result.inputs)
    expected = F.cosine_similarity(maps, vectors[..., None, None]).mean((1, 2))
    torch.testing.assert_close(result.scores, expected)
    assert (result.scores > result.scores_before).all()


def test_without_surrogates_the_step_follows_the_true_gradient():
    module, start = small_cnn(), (torch.rand(3, 24, 24) * 100 + 78).round() / 255
    x = start[None].clone().requires_grad_()
    (true,) = torch.autograd.grad(output_of(module, "relu2", x)[0, 3].mean(), x)
    options = {"raw": True, "canvas": "fourier", "falloff": 0, "start": start, "steps": 1}
    options["optimizer"] = lambda parameters: torch.optim.SGD(parameters, 0.1)

    def agreement(surrogate):
        model = viz.Model(module, (3, 24, 24))
        result = viz.maximize(model, viz.Filter("relu2", 3), surrogate=surrogate, **options)
        assert bool(result.settings["stages"][0]["backward_rules"]) == surrogate
        change = (result.inputs.logit() - start.logit()) / (start * (1 - start))
        return F.cosine_similarity(change.flatten(), true.flatten(), dim=0)

    assert agreement(False) > 0.998 > agreement(True)


@pytest.mark.parametrize("call", [viz.maximize, viz.invert, viz.dream])
def test_without_surrogates_no_stage_has_a_backward_rule(call):
    photo = torch.rand(3, 24, 24)
    given = {viz.maximize: [viz.Class(0)], viz.invert: [photo, "fc"], viz.dream: [photo]}[call]
    settings = call(small_model(), *given, surrogate=False, steps=40).settings
    assert not any(stage["backward_rules"] for stage in settings["stages"])
    assert not settings.get("shortcuts") and settings["version"] == viz.__version__


def test_objects_of_options_replace_the_preset_and_dicts_amend_it():
    def drawn(**options):
        return viz.maximize(small_model(), viz.Class(0), steps=5, **options).inputs

    whole = drawn(constraints=viz.Constraints(l1=0.1), guidance=viz.Guidance(focus=1), tv=0.1)
    assert torch.equal(whole, drawn(raw=True, l1=0.1, focus=1, tv=0.1))
    assert torch.equal(drawn(constraints={"l1": 0.1, "focus": 1}), drawn(l1=0.1, focus=1))


def test_a_subclass_gets_its_parents_pictures():
    model = viz.Model(small_cnn(), (3, 96, 96))
    own, inherited = (
        viz.maximize(model, kind(1), steps=6)
        for kind in (viz.Class, type("Mine", (viz.Class,), {}))
    )
    assert torch.equal(own.inputs, inherited.inputs) and inherited.settings["coarse"]


def test_a_scan_matches_brute_force():
    module, data = small_cnn(), torch.rand(40, 3, 24, 24) ** torch.rand(40, 3, 1, 1)
    units = [viz.Filter("conv2", [2, 9]), viz.Class(1)]
    found = viz.scan(viz.Model(module, (3, 24, 24)), data, units, count=4, keep_scores=True)
    table = torch.cat(
        [output_of(module, "conv2", data).mean((2, 3))[:, [2, 9]], module(data)[:, 1:2]], 1
    )
    torch.testing.assert_close(found.scores, table, atol=1e-4, rtol=0)
    assert found.names == list(map(str, range(40)))
    for column, most, least, (counts, edges) in zip(
        table.T, found.most, found.least, found.histograms, strict=True
    ):
        assert [int(each.name) for each in most] == column.topk(4).indices.tolist()
        assert [int(each.name) for each in least] == (-column).topk(2).indices.tolist()
        assert counts.sum() == 40 and edges[0] <= column.min() and column.max() <= edges[-1]


def test_the_command_line_has_them_too(cli):
    np.save("probe.npy", np.ones(50))
    line = "maximize -m digits --layer relu2 --direction probe.npy --cosine --steps 9 -o out"
    assert cli(f"{line} --lr 0.05 --no-surrogate --padding reflect")[0] == 0
    index = json.loads(Path("out/results.json").read_text())
    assert (index["settings"]["lr"], index["settings"]["surrogate"]) == (0.05, False)
    assert 0 < index["results"][0]["score"] <= 1


def test_a_function_of_one_sample_is_called_for_each():
    model, data = small_model(), torch.rand(5, 3, 24, 24)
    alone = viz.scan(model, data, lambda a: a["conv2"][0, 3].mean(), keep_scores=True)
    batched = viz.scan(model, data, viz.Filter("conv2", 3), keep_scores=True)
    torch.testing.assert_close(alone.scores, batched.scores)


def test_a_maximizer_takes_one_place_or_a_mask():
    maximizer = viz.Maximizer(small_model(), viz.Class(), steps=2)
    assert maximizer(np.arange(4) > 1).units == ["class 2", "class 3"]
    assert maximizer(1).units == ["class 1"]


def test_a_module_wakes_a_unit_that_is_off():
    module = nn.Sequential(nn.Conv2d(1, 1, 3), nn.ReLU())
    module[0].weight.data.fill_(1)
    module[0].bias.data.fill_(-5)
    result = viz.maximize(viz.Model(module, (1, 8, 8)), viz.Filter("1"), canvas=Logits(1, 8, 8))
    assert result.scores_before == 0 and result.scores > 1


@pytest.mark.parametrize("transform", [lambda x: None, lambda x: x[0], lambda x: x[..., 2:]])
def test_a_transform_that_breaks_the_batch_is_named(transform):
    with pytest.raises(viz.Error, match="A transform"):
        linear(transforms=[transform])


def test_the_record_holds_what_no_caption_shows():
    run = viz.Maximizer(small_model(), viz.Class(0) - 0.1 * viz.L1(), steps=9).run()
    next(run)
    index = json.loads((run.result().save("out") / "results.json").read_text())
    assert index["settings"]["penalties"] == [["L1", -0.1]]
    assert index["results"][0]["steps_taken"] == 1
