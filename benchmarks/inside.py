"""Attribution against grad-cam and Captum, the cost of a scan, and the cost of an atlas."""

import random
import shutil

import timm
import torch
from captum import attr
from PIL import Image
from pytorch_grad_cam import GradCAM
from torchvision import transforms

import cnnviz as viz
from harness import CNNVIZ, OUT, in_turns, seconds, table, whole_process
from judge import Judge

MODEL = "resnet50.a1_in1k"


def crops(data, folder, count, size):
    """Random parts of the public photos and paintings, as JPEGs."""
    folder = OUT / folder
    if not folder.exists():
        folder.mkdir()
        files = sorted([*data.glob("photos/*.[jp]*g"), *data.glob("styles/*.jpg")])
        pictures, draw = (
            [Image.open(file).convert("RGB").reduce(2) for file in files],
            random.Random(0),
        )
        for number in range(count):
            picture, share = draw.choice(pictures), draw.uniform(0.2, 0.7)
            x, y = (draw.uniform(0, 1 - share) * side for side in picture.size)
            box = (x, y, x + share * picture.width, y + share * picture.height)
            (folder / f"{number // 1000}").mkdir(exist_ok=True)
            picture.resize(size, box=box, reducing_gap=2).save(
                folder / f"{number // 1000}/{number}.jpg", quality=90
            )
    return folder


def prepared(module, file):
    config = module.pretrained_cfg
    steps = [transforms.Resize(224), transforms.CenterCrop(224), transforms.ToTensor()]
    prepare = transforms.Compose([*steps, transforms.Normalize(config["mean"], config["std"])])
    return prepare(Image.open(file))


def compare_attribution(data):
    ours, module = viz.load(MODEL), timm.create_model(MODEL, pretrained=True).eval()
    cam = GradCAM(module, [module.layer4])
    files = sorted(crops(data, "crops", 1000, (500, 375)).glob("*/*.jpg"))
    frozen = timm.create_model(MODEL, pretrained=True).eval().requires_grad_(False)

    def read(file):
        return prepared(module, file)[None].requires_grad_()

    tunnel, window = attr.NoiseTunnel(attr.Saliency(frozen)), (3, 32, 32)
    direct = {
        "gradcam": lambda x: cam(x, None),
        "saliency": lambda x: attr.Saliency(frozen).attribute(x, 281),
        "smoothgrad": lambda x: tunnel.attribute(
            x, nt_samples=24, nt_samples_batch_size=4, target=281
        ),
        "integrated": lambda x: attr.IntegratedGradients(frozen).attribute(
            x, target=281, internal_batch_size=4
        ),
        "occlusion": lambda x: attr.Occlusion(frozen).attribute(
            x.detach(), window, (3, 16, 16), target=281, perturbations_per_eval=4
        ),
    }
    rows = []
    for method, count in [
        ("gradcam", 1),
        ("gradcam", 40),
        ("saliency", 1),
        ("saliency", 40),
        *((name, 1) for name in list(direct)[2:]),
    ]:
        some = files[:count]
        theirs, own = in_turns(
            lambda m=method, s=some: [direct[m](read(file)) for file in s],
            lambda m=method, s=some: viz.attribute(ours, s, 281, method=m),
        )
        rows.append([method, count, f"{theirs:.2f}", f"{own:.2f}", f"{theirs / own:.1f}x"])
    return table(["Method", "Photos", "Peer, seconds", "cnnviz, seconds", "Faster by"], rows)


def scan_row(folder, name, layer):
    """Against what a plain script does: decode each picture, and run the model up to the layer."""
    model, judge, files = viz.load(name), Judge(name), sorted(folder.glob("*/*.jpg"))
    x, units = torch.rand(8, *model.space.shape), viz.Filter(layer, range(8))
    decoding, running, scanning = in_turns(
        lambda: sum(len(prepared(judge.model, file)) for file in files),
        lambda: sum(len(judge.output(layer, x)) for _ in range(len(files) // len(x))),
        lambda: viz.exemplars(model, folder, units, synthetic=False),
    )
    times = (f"{each:.1f}" for each in (decoding, running, scanning))
    return [f"{name.partition('.')[0]} `{layer}`", *times, f"{scanning / (decoding + running):.2f}"]


def measure_exemplars(data):
    folder = crops(data, "crops", 1000, (500, 375))
    layers = ((MODEL, "layer4.2"), (MODEL, "layer2.3"), ("resnet18.a1_in1k", "layer1.1"))
    rows = [scan_row(folder, *each) for each in layers]
    speed = table(["Layer", "Decoding", "Plain network", "Scan", "Over their sum"], rows)
    options = [
        "-m",
        "digits",
        "--layer",
        "relu2",
        "--filter",
        "0-7",
        "--no-synthetic",
        "-q",
        "-o",
        "scan.png",
    ]
    rows = []
    for count in (1000, 100_000):
        cost = whole_process(
            *CNNVIZ, "exemplars", crops(data, f"small{count}", count, (32, 32)), *options
        )
        rows.append([f"{count:,}", f"{cost.seconds:.0f}", f"{cost.gigabytes:.2f}"])
    return f"{speed}\n\n{table(['Pictures', 'Seconds', 'GB'], rows)}"


def atlas_row(name, layer, count):
    model, folder, plans, units = viz.load(name), OUT / "atlas", [], range(count)
    shutil.rmtree(folder, ignore_errors=True)
    own = seconds(
        lambda: viz.atlas(model, folder, layers=layer, filters=units, progress=plans.append)
    )
    kinds = (viz.Filter(layer, units), viz.Neuron(layer, units))
    plain = seconds(lambda: [viz.maximize(model, each).save(OUT / "plain") for each in kinds])
    times = (plain, own, plans[0].settings["seconds"])
    return [f"{name} `{layer}`", count, *(f"{each / count:.3f}" for each in times)]


def measure_atlas(_data):
    rows = [atlas_row("resnet18", "layer2.1", 32), atlas_row("digits", "relu2", 50)]
    speed = table(
        ["Layer", "Units", "`maximize`, filter and neuron", "`atlas`", "Its estimate"], rows
    )
    rows = []
    for count in (64, 2048):
        shutil.rmtree(OUT / "atlas", ignore_errors=True)
        wide = [
            "-m",
            "torch.nn:Sequential(Conv2d(3, 2048, 5), ReLU())",
            "--input-shape",
            "3x12x12",
            "--layer",
            "1",
        ]
        cost = whole_process(
            *CNNVIZ,
            "atlas",
            *wide,
            "--filter",
            f"0-{count - 1}",
            "--batch-size",
            32,
            "--steps",
            8,
            "-q",
            "-o",
            "atlas",
        )
        rows.append([count, f"{cost.seconds:.0f}", f"{cost.gigabytes:.2f}"])
    return f"{speed}\n\n{table(['Units', 'Seconds', 'GB'], rows)}"
