"""Other people's digit networks: whether the defaults draw digits on a dozen unlike ones."""

import torch
import torch.nn.functional as F
from torch import nn
from torchvision.transforms import RandomAffine

import cnnviz as viz
from digits import read_idx, standardized
from harness import OUT, table

TRAINING, EPOCHS, NEIGHBOURS = 8000, 3, 5
#: Channels, kernel, padding, what halves the maps, batch-norm, hidden units, augmentation.
#: The defaults were tuned on the first eight.
NETWORKS = {
    "three unpadded, batch-norm": ((16, 24, 32), 3, 0, None, True, 0, False),
    "the same, augmented": ((16, 24, 32), 3, 0, None, True, 0, True),
    "LeNet": ((6, 16), 5, 0, "max", False, 120, False),
    "two, no pooling": ((16, 16), 3, 0, None, False, 64, False),
    "strided, batch-norm": ((16, 32, 64), 3, 1, "stride", True, 0, False),
    "global mean": ((16, 32, 64), 3, 1, "max", True, None, False),
    "one convolution": ((16,), 5, 0, "max", False, 0, False),
    "mean pooling, augmented": ((16, 32), 3, 1, "mean", False, 100, True),
    "wide kernels, batch-norm": ((12, 16, 24), 7, 0, None, True, 0, False),
    "strided, augmented": ((24, 48), 5, 2, "stride", False, 64, True),
    "max pooling, batch-norm": ((32, 32), 3, 1, "max", True, 128, False),
    "four padded, no pooling": ((8, 8, 16, 16), 3, 1, None, True, 0, False),
}


def built(widths, kernel, padding, halving, has_norm, hidden):
    """`hidden` is None for a global mean in place of a flatten."""
    layers = []
    for before, after in zip((1, *widths), widths, strict=False):
        layers.append(nn.Conv2d(before, after, kernel, 1 + (halving == "stride"), padding))
        layers += [*[nn.BatchNorm2d(after)] * has_norm, nn.ReLU()]
        layers += {"max": [nn.MaxPool2d(2)], "mean": [nn.AvgPool2d(2)]}.get(halving, [])
    layers += [*[nn.AdaptiveAvgPool2d(1)] * (hidden is None), nn.Flatten()]
    layers += [nn.LazyLinear(hidden), nn.ReLU()] if hidden else []
    return nn.Sequential(*layers, nn.LazyLinear(10))


def trained(number, pictures, labels):
    """Every other one takes normalized input."""
    *architecture, is_augmented = list(NETWORKS.values())[number]
    mean, std = (0.1307, 0.3081) if number % 2 else (0, 1)
    torch.manual_seed(number)
    module, file = built(*architecture), OUT / f"small-{number}.pt"
    module(pictures[:2])
    if not file.exists():
        optimizer = torch.optim.Adam(
            module.parameters(), 1e-2 if architecture[-1] is None else 1e-3
        )
        augment = RandomAffine(12, (0.1, 0.1), (0.9, 1.1)) if is_augmented else nn.Identity()
        for rows in torch.cat([torch.randperm(TRAINING) for _ in range(EPOCHS)]).split(48):
            optimizer.zero_grad()
            F.cross_entropy(module((augment(pictures[rows]) - mean) / std), labels[rows]).backward()
            optimizer.step()
        torch.save(module.state_dict(), file)
    module.load_state_dict(torch.load(file))
    return viz.Model(module.eval(), (1, 28, 28), mean=mean, std=std)


def real_digits(data):
    pictures = torch.tensor(read_idx(data / "mnist/t10k-images-idx3-ubyte.gz", 16)) / 255
    labels = torch.tensor(read_idx(data / "mnist/t10k-labels-idx1-ubyte.gz", 8)).long()
    return pictures.view(-1, 1, 28, 28), labels


@torch.no_grad()
def readable(drawn, pictures, labels):
    """How many the bundled network reads rightly, and how many their nearest real digits name."""
    reader = viz.load("digits")
    read = reader.module((drawn - reader.space.mean[0]) / reader.space.std[0]).argmax(1)
    real, own = (standardized(each.flatten(1).numpy() + 1e-9) for each in (pictures, drawn))
    nearest = torch.tensor(own @ real.T).topk(NEIGHBOURS)
    named = labels[nearest.indices].mode().values
    return *(int((each == torch.arange(10)).sum()) for each in (read, named)), nearest.values[
        :, 0
    ].mean()


def measure(data):
    (pictures, labels), rows, results = real_digits(data), [], {}
    for number, name in enumerate(NETWORKS):
        model = trained(number, pictures, labels)
        with torch.no_grad():
            held_out = model.module(
                (pictures[TRAINING:] - model.space.mean[0]) / model.space.std[0]
            )
        accuracy = (held_out.argmax(1) == labels[TRAINING:]).float().mean()
        results[name] = viz.maximize(model, viz.Class(), seed=10)
        read, named, correlation = readable(results[name].inputs, pictures, labels)
        rows.append([name, f"{accuracy:.1%}", read, named, f"{correlation:.2f}"])
    viz.join(results).save(OUT / "small.png", captions=False)
    header = ["Network", "Accuracy", "Read by `digits`", "Named by real digits", "Correlation"]
    return table(header, rows)
