import pytest
import timm
import torch
import torch.nn.functional as F
from captum.attr import GuidedBackprop
from PIL import Image
from torch import nn

import cnnviz as viz
from cnnviz.choices import ATTRIBUTIONS
from nets import chain, small_cnn

PHOTO = torch.randint(256, (3, 24, 24), generator=torch.Generator().manual_seed(0)) / 255


def planted():
    """Class 0 counts red, and class 1 green."""
    module = chain(
        conv=nn.Conv2d(3, 2, 1), relu=nn.ReLU(), pool=nn.AvgPool2d(2),
        mean=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), fc=nn.Linear(2, 2, bias=False),
    )  # fmt: skip
    module.conv.weight.data = torch.tensor([[1.0, -1, 0], [-1, 1, 0]]).view(2, 3, 1, 1)
    module.conv.bias.data.fill_(-0.5)
    module.fc.weight.data = 200 * torch.eye(2)
    return viz.Model(module, (3, 32, 32))


@pytest.mark.parametrize("method", ATTRIBUTIONS)
def test_planted_evidence_is_found_where_it_lies_after_resizing_and_cropping(method):
    photo = Image.new("RGB", (128, 64), "grey")  # Its middle half is seen, at half the size.
    photo.paste("red", (40, 8, 56, 24))
    photo.paste("lime", (72, 40, 88, 56))
    red, green = viz.attribute(planted(), photo, [0, 1], method=method).evidence
    for found, (y, x) in ((red, (4, 4)), (green, (20, 20))):
        near = found.map[y - 2 : y + 10, x - 2 : x + 10]
        assert near.sum() > 0.75 * found.map.relu().sum() > 0
    assert red.deletion < red._measure(-red.map) - 0.3


@pytest.mark.parametrize("copies", [1, 21], ids=["plain", "simplified"])
def test_gradcam_agrees_with_the_grad_cam_package(copies):
    from pytorch_grad_cam import GradCAM

    module = timm.create_model("resnet10t", zero_init_last=False).eval()
    x = F.interpolate(PHOTO[None, :, :6, :6], (160, 160))
    found = viz.attribute(viz.Model(module, (3, 160, 160)), x.expand(copies, -1, -1, -1))
    theirs = torch.from_numpy(GradCAM(module, [module.layer4])(x, None)[0])
    ours = found.maps[0] - found.maps[0].min()
    torch.testing.assert_close(ours / ours.max(), theirs, atol=2e-3, rtol=0)
    assert found.evidence[0].unit == f"class {module(x).argmax()}"


def test_integrated_gradients_add_up_to_the_gain():
    module = small_cnn()
    model = viz.Model(module, (3, 24, 24), mean=0.4, std=0.2)
    (found,) = viz.attribute(model, PHOTO, 2, method="integrated").evidence
    photo, blank = module((torch.stack([PHOTO, torch.full_like(PHOTO, 0.5)]) - 0.4) / 0.2)[:, 2]
    assert found.score == pytest.approx(photo.item(), abs=1e-5)
    assert found.values.sum().item() == pytest.approx((photo - blank).item(), rel=0.02)


class Functional(nn.Module):
    def __init__(self, parts, relu):
        super().__init__()
        self.parts, self.relu = parts, relu

    def forward(self, x):
        for part in self.parts:
            x = self.relu(x) if isinstance(part, nn.ReLU) else part(x)
        return x


@pytest.mark.filterwarnings("ignore:Setting backward hooks")
@pytest.mark.parametrize("relu", [F.relu, torch.relu_, torch.Tensor.relu, nn.ReLU6(inplace=True)])
def test_guided_backpropagation_is_captums_however_the_relu_is_written(relu):
    module = small_cnn()
    module.relu1.inplace = module.relu2.inplace = False
    expected = GuidedBackprop(module).attribute(PHOTO[None].requires_grad_(), target=1)[0]
    model = viz.Model(Functional(module, relu), (3, 24, 24))
    guided, plain = viz.attribute(model, PHOTO, 1, method=["guided", "saliency"]).evidence
    torch.testing.assert_close(guided.values, expected, atol=1e-8, rtol=1e-4)
    assert not torch.allclose(guided.values.abs(), plain.values, rtol=0.1)


@pytest.mark.parametrize(("gate", "named"), [(F.silu, "silu"), (torch.abs, "none")])
def test_guided_backpropagation_refuses_other_gates(gate, named):
    with pytest.raises(viz.Error, match=f"defined for ReLUs.*has {named}"):
        viz.attribute(viz.Model(Functional(small_cnn(), gate), (3, 24, 24)), PHOTO, method="guided")


@pytest.mark.parametrize("method", ["gradcam", "saliency"])
def test_a_neurons_evidence_lies_in_its_field(method):
    model = viz.Model(small_cnn(), (3, 24, 24))
    (found,) = viz.attribute(model, PHOTO, viz.Neuron("conv2", 3, (2, 8)), method=method).evidence
    assert found.map[1:9, 13:21].sum() == pytest.approx(found.map.sum()) and found.map.any()


def test_a_folder_with_a_broken_picture(cli, tmp_path):
    Image.new("L", (28, 28), 99).save("a.png")
    (tmp_path / "b.jpg").write_bytes(b"")
    status, out, err = cli("attribute . -m digits -o out")
    assert (status, out) == (1, "out\n") and "b.jpg: it is empty" in err


def test_gradcam_passes_over_a_map_too_coarse_to_point_at_anything():
    model = viz.Model(timm.create_model("resnet10t"), (3, 64, 64))
    assert viz.attribute(model, PHOTO).settings["cam_layers"] == ["layer2.0"]


def test_the_deletion_score_is_the_area_under_the_probability():
    module, x = small_cnn(), torch.rand(3, 24, 24)
    (found,) = viz.attribute(viz.Model(module, (3, 24, 24)), x, 2, method="saliency").evidence
    order, curve = found.map.flatten().argsort(descending=True), []
    for step in range(17):
        deleted = x.clone().flatten(1)
        deleted[:, order[: 36 * step]] = 0.5
        curve.append(module(deleted.view(1, *x.shape)).softmax(1)[0, 2].item())
    assert found.deletion == pytest.approx((sum(curve) - (curve[0] + curve[-1]) / 2) / 16, rel=1e-4)
    assert found.deletion < 0.5
