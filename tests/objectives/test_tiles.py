"""A picture in tiles has the score and gradient of the picture whole."""

import random

import pytest
import torch
from torch import nn

import cnnviz as viz
from cnnviz.methods.fitting import tiling_for
from cnnviz.models.extractor import Extractor
from cnnviz.objectives.dream import DreamObjective
from cnnviz.objectives.style import Region, Style, StyleLoss
from cnnviz.objectives.tiles import Tiling
from nets import CPU, chain

LAYERS = ["early", "late"]


def network_for(padding):
    module = chain(
        a=nn.Conv2d(3, 5, 3, padding=padding),
        early=nn.Tanh(),
        pool=nn.MaxPool2d(2),
        b=nn.Conv2d(5, 6, 5, stride=2, padding=2 * padding),
        bend=nn.Tanh(),
        c=nn.Conv2d(6, 7, 3, padding=padding),
        late=nn.Tanh(),
    )
    return Extractor(viz.Model(module, (3, 48, 48)), LAYERS, CPU)


def dreamt(tiling, _network, x):
    return DreamObjective(tiling, {"early": 1.0, "late": 3.0}, x[0, 0].numel())


def styled(loss):
    def objective(tiling, network, x):
        torch.manual_seed(1)
        one, other = (
            Style.of(tiling, network, LAYERS, torch.rand_like(x) ** n, with_banks=True)
            for n in (1, 3)
        )
        mask = torch.rand(x.shape[2:])
        content = tiling.whole_maps(network, x.flip(2), ["late"])
        regions = [Region(one, mask, 0.3), Region(other, 1 - mask, 0.7)]
        return StyleLoss(tiling, dict.fromkeys(LAYERS, 1.0), regions, {"late": 1.0}, content, loss)

    return objective


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize("make", [dreamt, *map(styled, ["nearest", "gram", "wasserstein"])])
def test_tiled_and_untiled_agree(make, padding, seed):
    draw, network = random.Random(seed), network_for(padding)
    x = torch.rand(1, 3, draw.randint(90, 140), draw.randint(90, 140))
    whole, tiled = Tiling(network.layers, 1000), Tiling(network.layers, draw.randint(20, 40))
    assert len(whole.tiles(x.shape[2:])) == 1 and len(tiled.tiles(x.shape[2:])) >= 4

    expected, actual = (make(t, network, x).by_tiles(network, x, 1) for t in (whole, tiled))
    torch.testing.assert_close(actual[0], expected[0], rtol=1e-3, atol=0)
    assert (actual[1] - expected[1]).abs().max() < 2e-3 * expected[1].abs().max()


def test_the_untiled_gradient_is_autograds():
    network, x = network_for(1), torch.rand(1, 3, 40, 48, requires_grad=True)
    objective = dreamt(Tiling(network.layers, 1000), network, x)
    maps = network.exact(x)
    expected = maps["early"].square().mean() + 3 * maps["late"].square().mean()
    score, gradient = objective.by_tiles(network, x.detach(), 1)
    torch.testing.assert_close(score[0], expected)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected, x)[0])


def test_tiles_stay_small_however_large_the_picture():
    tiling = Tiling(network_for(1).layers, 200)
    for size in [(3000, 5001), (60, 40000)]:
        areas = [
            (rows.window.stop - rows.window.start) * (columns.window.stop - columns.window.start)
            for rows, columns in tiling.tiles(size)
        ]
        assert max(areas) < 1.6 * 200**2 and sum(areas) < 1.5 * size[0] * size[1]


def test_a_picture_of_a_few_tiles_is_taken_whole_unless_a_side_is_named():
    network = network_for(1)
    budget = network.bytes_for((200, 200))
    usual, named = (tiling_for(network, side, 112, budget) for side in (None, 200))
    assert usual.side == 200 and len(named.tiles((300, 500))) > 1
    assert len(usual.tiles((300, 500))) == 1 and len(usual.tiles((500, 500))) > 1
