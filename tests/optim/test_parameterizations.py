import pytest
import torch
import torch.nn.functional as F

from cnnviz.optim.parameterizations import FourierCanvas, PixelCanvas, colour_axes, frequencies
from cnnviz.tensors.resampling import blurred
from cnnviz.tensors.rng import SampleRNG
from cnnviz.tensors.transforms import Affine
from nets import CPU

COLOURS = colour_axes(3, decorrelate=True, grey=False)


@pytest.mark.parametrize("soft", [False, True])
def test_the_slope_is_the_gradient_in_the_canvas_coordinates(soft):
    canvas, x = PixelCanvas(COLOURS, soft=soft), 0.2 + 0.6 * torch.rand(2, 3, 5, 7)
    gradient, step = torch.randn_like(x), torch.zeros_like(x, requires_grad=True)
    (expected,) = torch.autograd.grad(canvas.move(x, step.clone()), step, gradient)
    torch.testing.assert_close(canvas.gradient(x, gradient), expected)


@pytest.mark.parametrize("size", [(33,), (12, 17), (4, 6, 5)])
def test_a_flat_fourier_canvas_moves_along_the_gradient(size):
    canvas, x = FourierCanvas(size, CPU, falloff=0), torch.full((1, 2, *size), 0.5)
    gradient = torch.randn_like(x) / 100
    torch.testing.assert_close(
        canvas.move(x, canvas.gradient(x, gradient.clone())) - x, gradient / 2
    )


def test_fourier_steps_fall_as_one_over_frequency():
    canvas, x = FourierCanvas((64, 64), CPU), torch.full((200, 1, 64, 64), 0.5)
    change = canvas.move(x, 0.01 * torch.randn(200, 1, 64, 33, 2)) - x
    amplitude = torch.fft.rfft2(change).abs().mean((0, 1)) * frequencies((64, 64))
    assert 0.85 < amplitude[2, 3] / amplitude[20, 20] < 1.15


def views(size, steps=200, **limits):
    """Where a dot, 10 pixels right of the centre, lands in each view."""
    warps = Affine(**limits).draws((1, *size), SampleRNG(0, ["dot"], CPU), steps)
    x = torch.zeros(1, 1, *size)
    x[..., size[0] // 2, size[1] // 2 + 10] = 1
    rows, columns = (torch.arange(n) - n // 2 for n in size)
    seen = torch.cat([warp(x)[0] for warp in warps])
    return [(seen * along).sum((1, 2)) / seen.sum((1, 2)) for along in (rows[:, None], columns)]


def test_jitter_shifts_by_up_to_its_pixels():
    y, x = views((41, 61), jitter=3)
    assert 2.8 < y.abs().max() <= 3 and 2.8 < (x - 10).abs().max() <= 3


def test_scale_zooms_about_the_centre():
    y, x = views((41, 61), scale=0.2)
    assert y.abs().max() < 1e-4
    assert (x.min(), x.max()) == pytest.approx((8, 12), abs=0.2)


def test_rotation_is_rigid_on_a_canvas_that_is_not_square():
    y, x = views((41, 61), rotate=30)
    assert (torch.hypot(y, x) - 10).abs().max() < 0.1
    assert torch.atan2(y, x).rad2deg().abs().max() == pytest.approx(30, abs=1)


@pytest.mark.parametrize("size", [(9,), (4, 7), (3, 4, 5)])
def test_a_warp_with_no_limits_changes_nothing(size):
    x = torch.rand(1, 2, *size)
    torch.testing.assert_close(next(Affine().draws((2, *size), SampleRNG(0, ["a"], CPU), 1))(x), x)


def test_a_sample_rolls_the_same_in_any_batch():
    alone, together = SampleRNG(3, ["b"], CPU).normal(5), SampleRNG(3, ["a", "b"], CPU).normal(5)
    assert torch.equal(alone[0], together[1])
    assert not torch.equal(together[0], together[1])


def test_blur_matches_a_direct_convolution():
    x, bell = torch.rand(2, 1, 9, 12), torch.exp(-0.5 * torch.arange(-3.0, 4) ** 2)
    kernel = torch.outer(bell, bell) / bell.sum() ** 2
    expected = F.conv2d(F.pad(x, (3, 3, 3, 3), mode="replicate"), kernel[None, None])
    torch.testing.assert_close(blurred(x, 1), expected)
