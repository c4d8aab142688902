"""Tiny random-weight models from timm, torchvision and transformers, and awkward ones of our own.

Each says, in plain torch, what its class scores and predictions are and how its maps lie.
"""

import dataclasses
from collections.abc import Callable

import timm
import torch
import torch.nn.functional as F
import transformers as hf
from timm.models import deit, swin_transformer, vision_transformer
from torch import nn
from torchvision import models

from nets import chain, with_real_statistics

CLASSES = 4


def as_it_is(output):
    return output


def channels_last(output):
    return output.permute(0, 3, 1, 2)


def tokens(extra):
    """Patch tokens, row by row, after `extra` class tokens."""

    def as_grid(output):
        side = round((output.shape[1] - extra) ** 0.5)
        return output[:, extra:].unflatten(1, (side, side)).permute(0, 3, 1, 2)

    return as_grid


def softmax(output):
    return output.softmax(1)


def area(output):
    return F.one_hot(output.argmax(1), output.shape[1]).float().mean((1, 2))


def mean_of_map(output):
    return output.mean((2, 3))


@dataclasses.dataclass
class Case:
    build: Callable
    side: int = 96
    #: From what the module returns to one tensor, and from that to scores and to predictions.
    output: Callable = as_it_is
    scores: Callable = as_it_is
    predictions: Callable | None = softmax
    #: From the output of Grad-CAM's layer to (samples, channels, rows, columns).
    grid: Callable = as_it_is
    #: From a map over what the first convolution sees to one over the user's input.
    unframed: Callable | None = as_it_is
    options: dict = dataclasses.field(default_factory=dict)

    def module(self):
        torch.manual_seed(0)
        module = self.build()
        for name, weights in module.named_parameters():
            if name.endswith(("gamma", "layer_scale", "layer_scale_parameter")):
                nn.init.constant_(weights, 0.3)  # They start near zero, which turns the blocks off.
            elif weights.ndim > 1 and not weights.any():
                nn.init.normal_(weights, 0, 0.05)
        # With the statistics of real inputs, so that a deep network's signal does not die away.
        module.train()
        for part in module.modules():
            if isinstance(part, nn.BatchNorm2d):
                part.momentum, part.training = None, True
            else:
                part.training = False
        with_real_statistics(
            nn.ModuleList(p for p in module.modules() if type(p) is nn.BatchNorm2d)
        ).train()
        with torch.no_grad():
            module(F.interpolate(torch.rand(4, 3, 9, 9), (self.side,) * 2, mode="bilinear"))
        return module.eval()


def from_timm(name, **case):
    return Case(lambda: timm.create_model(name, num_classes=CLASSES), **case)


def from_transformers(family, head="ForImageClassification", **config):
    case = {key: config.pop(key) for key in ("grid", "side") if key in config}
    settings = getattr(hf, f"{family}Config")(num_labels=CLASSES, **config)
    return Case(lambda: getattr(hf, family + head)(settings), output=lambda out: out.logits, **case)


def segmenter(build, **options):
    return Case(
        lambda: build(weights_backbone=None, num_classes=CLASSES, **options),
        output=lambda out: out["out"],
        scores=mean_of_map,
        predictions=area,
    )


def best_boxes(found):
    return torch.stack(
        [
            torch.stack(
                [F.pad(each["scores"][each["labels"] == n], (1, 0)).max() for n in range(CLASSES)]
            )
            for each in found
        ]
    )


def best_queries(logits):
    best = logits.softmax(2).argmax(1, keepdim=True)
    return logits.gather(1, best)[:, 0, :CLASSES]


def detr():
    backbone = hf.ResNetConfig(**STAGES, layer_type="basic", out_features=["stage2"])
    sizes = {f"{part}_{size}": n for part in ("encoder", "decoder") for size, n in DETR.items()}
    return hf.DetrForObjectDetection(
        hf.DetrConfig(
            backbone_config=backbone,
            d_model=32,
            num_queries=5,
            num_labels=CLASSES,
            init_std=0.2,
            **sizes,
        )
    )


class Wrapped(nn.Module):
    """A small CNN, with something done before it, to its last map, or after it."""

    def __init__(
        self, before=as_it_is, middle=as_it_is, after=as_it_is, channels=3, outputs=CLASSES
    ):
        super().__init__()
        self.body = chain(
            conv1=nn.Conv2d(channels, 8, 3, 2, 1), norm=nn.BatchNorm2d(8), relu1=nn.ReLU(True),
            conv2=nn.Conv2d(8, 16, 3, 2, 1), relu2=nn.ReLU(),
        )  # fmt: skip
        self.fc = nn.Linear(16, outputs)
        self.before, self.middle, self.after = before, middle, after

    def forward(self, x):
        return self.after(self.fc(self.middle(self.body(self.before(x))).mean((2, 3))))


def framing(before, unframed=None, **options):
    return Case(lambda: Wrapped(before, **options), unframed=unframed)


def hooked():
    module = Wrapped()
    module.register_forward_pre_hook(lambda _, args: ((args[0] - 0.4) / 0.2,))
    module.body.relu1.register_forward_hook(
        lambda *io: io[2] * (torch.arange(8) != 3)[:, None, None]
    )
    return module


class Tap:
    """Keeps a layer's output, and takes its hook off again when it is collected."""

    def __init__(self, module):
        self.handle = module.register_forward_hook(self.keep)

    def keep(self, module, inputs, output):
        self.stored = output

    def __del__(self):
        self.handle.remove()


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = chain(
            a=nn.Conv2d(3, 6, 3, padding=1),
            relu=nn.ReLU(),
            b=nn.Conv2d(6, 8, 3, 2, 1),
            low=nn.ReLU(),
        )
        self.tap, self.up = Tap(self.down.relu), nn.ConvTranspose2d(8, 6, 2, 2)
        self.end = chain(conv=nn.Conv2d(12, 8, 1), relu=nn.ReLU(), out=nn.Conv2d(8, CLASSES, 1))

    def forward(self, x):
        return self.end(torch.cat([self.up(self.down(x)), self.tap.stored], 1))


class TwoHeads(Wrapped):
    def __init__(self):
        super().__init__()
        self.early = nn.Conv2d(8, 2, 1)

    def forward(self, x):
        first = self.body[:3](x)
        return {"logits": self.fc(self.body[3:](first).mean((2, 3))), "edges": self.early(first)}


class Ensemble(Wrapped):
    def __init__(self):
        super().__init__()
        self.other = nn.Linear(16, CLASSES)

    def forward(self, x):
        features = self.body(x).mean((2, 3))
        return (self.fc(9 * features).softmax(1) + self.other(9 * features).softmax(1)) / 2


def two_classes(output):
    return torch.cat([1 - output, output], 1)


STAGES = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
BLOCKS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
BLOCKS |= {"image_size": 96, "patch_size": 8, "initializer_range": 0.1}
PATCHES = {"img_size": 96, "patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2}
PATCHES |= {"num_classes": CLASSES}
DETR = {"layers": 1, "ffn_dim": 32, "attention_heads": 2}

CASES = {
    "timm resnet": from_timm("resnet10t", side=160),
    "timm convnext": from_timm("test_convnext", side=160),
    "timm efficientnet": from_timm("test_efficientnet", side=160),
    "timm regnet": from_timm("regnetx_002", side=160),
    "timm nfnet": from_timm("test_nfnet", side=160),
    "timm same padding": from_timm("tf_mobilenetv3_small_minimal_100", side=160),
    "timm vit": Case(lambda: vision_transformer.VisionTransformer(**PATCHES), grid=tokens(1)),
    "timm vit with registers": Case(
        lambda: vision_transformer.VisionTransformer(**PATCHES, reg_tokens=3), grid=tokens(4)
    ),
    "timm deit": Case(lambda: deit.VisionTransformerDistilled(**PATCHES), grid=tokens(2)),
    "timm swin": Case(
        lambda: swin_transformer.SwinTransformer(
            96, embed_dim=8, depths=(2, 2), num_heads=(1, 2), window_size=4, num_classes=CLASSES
        ),
        grid=channels_last,
    ),
    "torchvision shufflenet": Case(lambda: models.shufflenet_v2_x0_5(num_classes=CLASSES), 160),
    "torchvision densenet": Case(lambda: models.DenseNet(4, (2, 2), 8, num_classes=CLASSES)),
    "torchvision mobilenet": Case(lambda: models.mobilenet_v3_small(num_classes=CLASSES), 160),
    "torchvision vit": Case(
        lambda: models.VisionTransformer(96, 8, 2, 2, 16, 32, num_classes=CLASSES), grid=tokens(1)
    ),
    "torchvision swin": Case(
        lambda: models.SwinTransformer([4, 4], 8, [2, 2], [1, 2], [5, 5], num_classes=CLASSES),
        grid=channels_last,
    ),
    "torchvision lraspp": segmenter(models.segmentation.lraspp_mobilenet_v3_large),
    "torchvision deeplab": segmenter(
        models.segmentation.deeplabv3_mobilenet_v3_large, aux_loss=True
    ),
    "torchvision ssdlite": Case(
        lambda: models.detection.ssdlite320_mobilenet_v3_large(
            weights_backbone=None, num_classes=CLASSES, topk_candidates=5
        ),
        output=best_boxes,
        predictions=as_it_is,
        unframed=None,
    ),
    "transformers resnet": from_transformers("ResNet", **STAGES),
    "transformers convnext": from_transformers(
        "ConvNext", num_stages=2, hidden_sizes=[8, 16], depths=[1, 1], initializer_range=0.1
    ),
    "transformers regnet": from_transformers("RegNet", **STAGES, groups_width=4),
    "transformers mobilenet": from_transformers("MobileNetV2", depth_multiplier=0.25, side=160),
    "transformers vit": from_transformers("ViT", **BLOCKS, intermediate_size=32, grid=tokens(1)),
    "transformers deit": from_transformers(
        "DeiT", "ForImageClassificationWithTeacher", **BLOCKS, intermediate_size=32, grid=tokens(2)
    ),
    "transformers swin": from_transformers(
        "Swin", image_size=96, embed_dim=8, depths=[2, 2], num_heads=[1, 2], window_size=4,
        initializer_range=0.1, grid=tokens(0),
    ),
    "transformers dinov2": from_transformers("Dinov2", **BLOCKS, grid=tokens(1)),
    "transformers detr": Case(
        detr,
        output=lambda out: out.logits,
        scores=best_queries,
        predictions=lambda logits: logits.softmax(2).amax(1)[:, :CLASSES],
    ),
    "resizes": framing(lambda x: F.interpolate(x, (40, 56), mode="bilinear"), as_it_is),
    "crops": framing(lambda x: x[..., 8:72, 24:]),
    "pads": framing(lambda x: F.pad(x, (32, 0, 0, 16))),
    "transposes": framing(lambda x: x.transpose(2, 3), lambda found: found.T),
    "flips": framing(lambda x: x.flip(3), lambda found: found.flip(1)),
    "swaps to BGR": framing(lambda x: x[:, [2, 1, 0]], as_it_is),
    "pools its channels": framing(lambda x: x.amax(1, keepdim=True), as_it_is, channels=1),
    "mixes the batch": Case(lambda: Wrapped(middle=lambda maps: maps / maps.square().mean())),
    "hooks": Case(hooked),
    "skips kept by a hook": Case(
        UNet, scores=mean_of_map, predictions=area, options={"task": "segmentation"}
    ),
    "a second head": Case(TwoHeads, output=lambda out: out["logits"]),
    "one sigmoid": Case(
        lambda: Wrapped(after=torch.sigmoid, outputs=1),
        scores=lambda output: two_classes(output).logit(),
        predictions=two_classes,
    ),
    "independent sigmoids": Case(
        lambda: Wrapped(after=torch.sigmoid), scores=torch.logit, predictions=as_it_is
    ),
    "a mean of softmaxes": Case(Ensemble, predictions=as_it_is),
    "a regressor": Case(Wrapped, predictions=as_it_is, options={"task": "regression"}),
    "an embedding": Case(lambda: Wrapped(after=F.normalize), predictions=None),
}  # fmt: skip
