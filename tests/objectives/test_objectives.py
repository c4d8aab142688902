import numpy as np
import pytest
import torch

import cnnviz as viz
from cnnviz.objectives.binding import for_examples
from nets import CPU, small_model

LABELS = ["cat, house cat", "crane", "crane", "sea lion"]


@pytest.fixture
def seen():
    raw = {"conv2": torch.randn(2, 12, 5, 7), viz.LOGITS: torch.randn(2, 4)}
    return viz.Activations(raw, torch.rand(2, 3, 6, 6))


def scored(objective, seen):
    return objective.bind(small_model(labels=LABELS), CPU).select([0, 1], CPU).score(seen)


def test_each_unit_reads_what_it_says(seen):
    maps, logits, vectors = seen["conv2"], seen[viz.LOGITS], torch.randn(2, 12)
    cases = [
        (viz.Filter("conv2", [3, 9]), maps[[0, 1], [3, 9]].mean((1, 2))),
        (viz.Filter("conv2", np.int64(3)), maps[:, 3].mean((1, 2))),
        (viz.Neuron("conv2", [3, 9]), maps[[0, 1], [3, 9], 2, 3]),
        (viz.Neuron("conv2", 3, at=(0, 6)), maps[:, 3, 0, 6]),
        (viz.Class(["Sea_Lion", "house cat"]), logits[[0, 1], [3, 0]]),
        (viz.Direction("conv2", vectors), torch.einsum("nchw,nc->n", maps, vectors) / 35),
    ]
    for objective, expected in cases:
        torch.testing.assert_close(scored(objective, seen), expected)


def test_penalties_match_their_formulas(seen):
    x = seen.input
    rises = (x[:, :, 1:] - x[:, :, :-1]).abs().sum((1, 2, 3))
    runs = (x[..., 1:] - x[..., :-1]).abs().sum((1, 2, 3))
    torch.testing.assert_close(scored(viz.L1(), seen), (x - 0.5).abs().sum((1, 2, 3)))
    torch.testing.assert_close(scored(viz.L1(origin=0), seen), x.sum((1, 2, 3)))
    torch.testing.assert_close(scored(viz.L2(), seen), ((x - 0.5) ** 2).sum((1, 2, 3)))
    torch.testing.assert_close(scored(viz.TotalVariation(), seen), rises + runs)


def test_arithmetic_is_that_of_the_scores(seen):
    def brightness(activations):
        return activations.input.mean((1, 2, 3))

    one, other = viz.Filter("conv2", [0, 1]), viz.Class(2)
    a, b, c = scored(one, seen), scored(other, seen), brightness(seen)
    torch.testing.assert_close(scored(2 * one - other / 4 + brightness, seen), 2 * a - b / 4 + c)
    torch.testing.assert_close(scored(brightness - (one + other) * 3, seen), c - 3 * (a + b))
    torch.testing.assert_close(scored(sum([-one, one * other]), seen), a * b - a)


def test_a_function_declares_the_layers_that_it_reads():
    objective = viz.Custom(lambda seen: seen["conv2"][:, 0].mean((1, 2)) + seen["fc"][:, 1])
    assert for_examples(objective, small_model(), CPU).layers == ("conv2", "fc")


def test_a_sum_names_its_units_without_its_penalties():
    model = small_model(labels=LABELS)
    objective = viz.Class([0, 3]) - 0.5 * viz.Filter("conv2", 1) - viz.L1()
    assert objective.bind(model, CPU).units(model) == [
        "class 0 cat - 0.5 * conv2 filter 1",
        "class 3 sea lion - 0.5 * conv2 filter 1",
    ]


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (viz.Filter("conv2", 12), "conv2 has 12, numbered 0-11"),
        (viz.Filter("conv2", -1), "numbered 0-11"),
        (viz.Filter("conv2", range(10**12)), "no filter 12"),
        (viz.Filter("conv2", []), "No filter"),
        (viz.Filter("conv2", 1.5), "whole number"),
        (viz.Neuron("conv2", 0, at=(12, 0)), "positions are 0-11,0-11"),
        (viz.Neuron("fc", 0, at=(1, 1)), "fully connected"),
        (viz.Class("crane"), r"1 \(crane\) and 2 \(crane\)"),
        (viz.Class("see lion"), "Nearest: sea lion"),
        (viz.Direction("conv2", torch.ones(5)), "12 channels"),
        (viz.Filter("conv2", [0, 1]) + viz.Class([0, 1, 2]), "2 and 3 units"),
        (lambda seen: seen["conv2"], "one score per sample"),
        ("conv2", "not an objective"),
    ],
)
def test_mistakes_are_named_before_any_step(objective, message):
    steps = []
    with pytest.raises(viz.Error, match=message):
        viz.maximize(small_model(labels=LABELS), objective, progress=steps.append)
    assert not steps


@pytest.mark.parametrize(
    ("layers", "reduce", "message"),
    [
        ("conv2", lambda maps: maps.mean((1, 2, 3)), "tuple of names"),
        (("conv1",), lambda maps: maps.mean((1, 2, 3)), "reads conv2, which is not among"),
        (("conv2",), torch.mean, "one score per sample"),
    ],
)
def test_a_slip_in_ones_own_objective_is_named(layers, reduce, message):
    parts = {"layers": layers, "score": lambda _, activations: reduce(activations["conv2"])}
    with pytest.raises(viz.Error, match=message):
        viz.maximize(small_model(), type("Mine", (viz.Objective,), parts)())


def test_a_regularizer_must_have_a_gradient_and_may_have_a_kink():
    with pytest.raises(viz.Error, match="no gradient"):
        viz.maximize(
            small_model(), viz.Class(0), regularizers=[lambda x: x.detach().sum((1, 2, 3))]
        )
    kinked = [lambda x: (x - x.flip(-1)).square().sqrt().sum((1, 2, 3))]
    result = viz.maximize(small_model(), viz.Class(0), regularizers=kinked, steps=40)
    assert result.scores > result.scores_before


@pytest.mark.parametrize("kind", [torch.tensor, np.array, list, lambda m: list(torch.tensor(m))])
def test_a_boolean_mask_chooses_the_units_where_it_is_true(kind):
    model, mask = small_model(), [place in (3, 9) for place in range(12)]
    for unit in (viz.Filter, viz.Neuron):
        assert unit("conv2", kind(mask)).bind(model, CPU).index.tolist() == [3, 9]
    assert viz.Class(kind(mask[:4])).bind(model, CPU).index.tolist() == [3]
    assert viz.kernels(model, "conv2", kind(mask)).filters == [3, 9]
    with pytest.raises(viz.Error, match="needs 12 entries, not 4"):
        viz.Filter("conv2", kind(mask[:4])).bind(model, CPU)
