"""Each constraint does what it says, shown where the best input is known."""

import pytest
import torch

import cnnviz as viz
from cnnviz.methods.constraints import Constraints
from cnnviz.optim.optimizers import Evaluation, RMSprop
from cnnviz.optim.projections import Blur, ClipWeakest, Decay
from cnnviz.tensors.rng import SampleRNG
from nets import CPU, template_model


def climbed(template, objective=None, **options):
    options = {"raw": True, "steps": 150} | options
    return viz.maximize(template_model(template), objective or viz.Class(0), **options).inputs[0]


def roughness(x):
    return x.diff(dim=-1).abs().mean() / x.std()


@pytest.fixture
def grey():
    template = torch.randn(1, 16, 16)
    return template / template.square().mean().sqrt()


@pytest.fixture
def colour():
    return torch.randn(3, 16, 16)


def test_the_raw_optimum_is_a_corner_of_the_valid_range(colour):
    assert torch.equal(climbed(colour), (colour > 0).float())


@pytest.mark.parametrize("by_option", [True, False])
def test_l1_keeps_only_the_ink_that_earns_its_weight(grey, by_option):
    x = climbed(grey, l1=0.8) if by_option else climbed(grey, viz.Class(0) - 0.8 * viz.L1())
    assert torch.equal(x, (grey > 0.8).float())


def test_l2_reaches_its_closed_form(grey):
    torch.testing.assert_close(climbed(grey, l2=2), (grey / 4).clamp(0, 1), atol=0.02, rtol=0)


def test_relative_weights_ignore_the_scale_of_the_network(grey):
    assert torch.equal(climbed(grey * 1e-20, l1=0.8), climbed(grey * 1e20, l1=0.8))


def test_total_variation_keeps_an_edge_and_drops_speckle():
    edge = torch.ones(1, 16, 16)
    edge[..., :8] = -1
    speckled = edge + torch.randn_like(edge)
    assert (climbed(speckled) - (edge > 0).float()).abs().mean() > 0.1
    assert (climbed(speckled, tv=1) - (edge > 0).float()).abs().mean() < 0.04


def test_a_plain_function_regularizes(grey):
    x = climbed(grey, regularizers=[lambda x: 10 * x[:, :, :8].sum((1, 2, 3))])
    assert x[:, :8].max() == 0 and x[:, 8:].max() == 1


@pytest.mark.parametrize("option", [{"blur": 1.0}, {"jitter": 2}, {"scale": 0.3}, {"rotate": 30}])
def test_blur_and_views_smooth_the_picture(grey, option):
    assert roughness(climbed(grey, **option)) < 0.8 * roughness(climbed(grey))


def test_decay_fades_towards_blank(colour):
    assert torch.equal(Decay(0.25, 0.5)(torch.ones(1), None, 0), torch.tensor([0.875]))
    assert (climbed(colour, decay=0.2) - 0.5).abs().max() < 0.1


def test_contrast_is_held_under_its_limit(colour):
    x = climbed(colour, contrast=1.2)
    assert x.logit().square().mean().sqrt().item() == pytest.approx(1.2, abs=0.03)


def test_blur_comes_only_on_its_steps():
    x, every_third = torch.rand(1, 1, 8, 8), Blur(1, every=3)
    changed = [not torch.equal(every_third(x, None, step), x) for step in range(6)]
    assert changed == [False, False, True] * 2


def test_clip_blanks_the_weakest_pixels():
    x = torch.randperm(100).view(1, 1, 10, 10) / 100 + 0.005
    assert torch.equal(ClipWeakest(0.3, 0.0)(x, None, 0), x * (x > 0.3))
    assert (climbed(torch.rand(1, 10, 10) + 0.1, clip=0.3) == 0).sum() >= 30


def test_noise_is_in_the_view_and_not_the_picture(grey):
    (noise,) = Constraints(noise=0.1).augmentations(0)
    view = next(noise.draws((1, 64, 64), SampleRNG(0, ["a"], CPU), 1))
    assert view(torch.zeros(1, 1, 64, 64)).std() == pytest.approx(0.1, rel=0.05)
    assert torch.equal(climbed(grey, noise=0.1), (grey > 0).float())


def test_a_plain_function_transforms(grey):
    assert torch.equal(
        climbed(grey, transforms=[lambda x: x.flip(-1)]), (grey > 0).float().flip(-1)
    )


def test_a_fourier_canvas_finds_slow_waves_first(grey):
    fourier, pixel = (climbed(grey, canvas=canvas, steps=1) for canvas in ("fourier", "pixel"))
    assert roughness(fourier) < 0.8 * roughness(pixel)


def test_decorrelated_colour_moves_the_channels_together(colour):
    def agreement(x):
        return torch.corrcoef(x.flatten(1))[0, 1]

    assert agreement(climbed(colour, decorrelate=True, steps=4)) > 0.6
    assert agreement(climbed(colour, steps=4)).abs() < 0.2


@pytest.mark.parametrize("canvas", ["pixel", "fourier"])
@pytest.mark.parametrize("start", [None, torch.rand(3, 16, 16)])
def test_grey_has_no_colour(colour, canvas, start):
    x = climbed(colour, grey=True, canvas=canvas, start=start, steps=20)
    assert torch.equal(x[0], x[1]) and torch.equal(x[1], x[2]) and x.std() > 0.1


@pytest.mark.parametrize("options", [{}, {"raw": False, "blur": 1.0, "decay": 0.01}])
def test_only_what_the_mask_selects_may_change(colour, options):
    start, mask = torch.randint(256, (3, 16, 16)) / 255, torch.zeros(16, 16)
    mask[:, 8:] = 1
    x = climbed(colour, start=start, mask=mask, **options)
    assert torch.equal(x[..., :8], start[..., :8])
    assert (x - start)[..., 8:].abs().mean() > 0.05


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"l1": -1}, "at least 0"),
        ({"tv": float("nan")}, "at least 0"),
        ({"decay": 1}, "under 1"),
        ({"jiter": 2}, "Nearest: jitter"),
        ({"canvas": "oil"}, "fourier, pixel"),
        ({"steps": 0}, "steps must be"),
        ({"quality": "ok"}, "draft, standard, best"),
        ({"mask": torch.zeros(16, 16)}, "all black"),
    ],
)
def test_bad_options_are_refused(grey, option, message):
    with pytest.raises(viz.Error, match=message):
        climbed(grey, **option)


def test_rmsprop_is_torchs_adam_without_momentum():
    x = torch.zeros(5, requires_grad=True)
    reference = torch.optim.Adam([x], lr=0.1, betas=(0.0, 0.9), maximize=True)
    stepper, moved = RMSprop(0.1, 0.1, alpha=0.9).updates(10, None, None), torch.zeros(5)
    for slope in torch.randn(10, 5):
        x.grad = slope
        reference.step()
        moved += stepper(Evaluation(None, None, slope))
    torch.testing.assert_close(moved, x.detach())


@pytest.mark.parametrize("weight", [0.3, 3, 30])
def test_density_holds_the_picture_as_full_under_any_weight(weight):
    template = torch.rand(1, 16, 16) ** 4
    x = climbed(template, l1=weight, density=0.2)
    # At rest, the adapted weight is the gradient at the last pixel that is lit.
    last_lit = (template / template.square().mean().sqrt()).flatten().topk(int(x.sum())).values[-1]
    assert weight * (x.mean().item() / 0.2) ** 4 == pytest.approx(last_lit.item(), rel=0.15)
    assert 0.1 < x.mean() < 0.3
