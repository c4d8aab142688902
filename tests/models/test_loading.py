import argparse
import os
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision

import cnnviz as viz
from cnnviz.models.loading.legacy import DTYPES, read_legacy
from nets import SHARED, needs_shared

STRANGERS = Path(__file__).parents[1] / "strangers.py"
SOURCE = """
import argparse
from dataclasses import dataclass
from torch import nn
from blocks_beside import conv

argparse.ArgumentParser().parse_args()

@dataclass
class Widths:
    first: int = 4

class Net(nn.Module):
    def __init__(self, classes=3, widths=Widths(), activation=nn.ReLU):
        super().__init__()
        width = widths.first
        self.features = nn.Sequential(conv(1, width), nn.BatchNorm2d(width), activation())
        self.head = nn.Linear(width, classes)

    def forward(self, x):
        return self.head(self.features(x).mean((2, 3)))

def build():
    return Net(7)

if __name__ == "__main__":
    import torch
    torch.save(Net(), "whole.pt")
"""


@pytest.fixture
def weights():
    Path("code").mkdir()
    Path("code/net.py").write_text(SOURCE)
    Path("code/blocks_beside.py").write_text(
        "import torch\nconv = lambda a, b: torch.nn.Conv2d(a, b, 3)"
    )
    return {name: value + 1 for name, value in load().module.state_dict().items()}


def load(model="code/net.py:Net", **options):
    return viz.load(model, input_shape=(1, 8, 8), **options)


def renamed(weights, old, new):
    return {name.replace(old, new, 1): value for name, value in weights.items()}


PACKINGS = {
    "plain": lambda w: w,
    "state_dict": lambda w: {"state_dict": w, "best": np.float64(0.9), "loss": torch.tensor(1.0)},
    "model": lambda w: {"model": w, "ema": renamed(w, "", "x"), "args": argparse.Namespace(a=1)},
    "model_state_dict": lambda w: {
        "model_state_dict": w,
        "opt": {"state": {0: w}, "param_groups": []},
    },
    "any one key": lambda w: {"my_weights": w, "epoch": 3, "curve": np.arange(3.0)},
    "module.": lambda w: renamed(w, "", "module."),
    "mid-name module.": lambda w: renamed(w, "features.", "features.module."),
    "model.": lambda w: {"state_dict": renamed(w, "", "model.")},
    "_orig_mod.": lambda w: renamed(w, "", "model._orig_mod.module."),
    "half": lambda w: {k: v.half() if v.is_floating_point() else v for k, v in w.items()},
}


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("packing", PACKINGS)
def test_every_packing_of_a_state_dict_loads(weights, packing, legacy):
    torch.save(PACKINGS[packing](weights), "w.pt", _use_new_zipfile_serialization=not legacy)
    loaded = load(weights="w.pt").module.state_dict()
    torch.testing.assert_close(dict(loaded), weights, atol=1e-3, rtol=0)


@pytest.mark.parametrize("protocol", [2, 4])
def test_an_old_checkpoints_tensors_are_read_as_torch_reads_them(protocol):
    whole = torch.rand(4, 6)
    saved = {
        "views": {"whole": whole, "turned": whole.T, "part": whole[1:, ::2], "none": whole[:0]},
        "kinds": {str(kind): (9 * whole).to(kind) for kind in DTYPES.values()},
        "parameter": torch.nn.Parameter(torch.tensor(2.0)),
    }
    torch.save(saved, "w.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=False)
    read = read_legacy(Path("w.pt"), ())
    torch.testing.assert_close(read, torch.load("w.pt", weights_only=False), rtol=0, atol=0)


@pytest.mark.parametrize("lost", [1, 40, 900])
def test_a_truncated_old_checkpoint_is_named(weights, lost):
    torch.save(weights, "w.pt", _use_new_zipfile_serialization=False)
    Path("w.pt").write_bytes(Path("w.pt").read_bytes()[:-lost])
    with pytest.raises(viz.Error, match="truncated"):
        load(weights="w.pt")


def test_safetensors_load(weights):
    safetensors.torch.save_file(weights, "w.safetensors")
    torch.testing.assert_close(dict(load(weights="w.safetensors").module.state_dict()), weights)


@pytest.mark.parametrize("device", ["cuda:0", "mps"])
def test_weights_saved_on_an_accelerator_load(weights, device, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: device)
        torch.save(weights, "w.pt")
    torch.testing.assert_close(dict(load(weights="w.pt").module.state_dict()), weights)


def test_weights_that_do_not_fit_are_named(weights):
    del weights["head.bias"]
    torch.save(weights | {"spare": torch.ones(1), "head.weight": torch.ones(9, 4)}, "w.pt")
    message = r"Missing: head.bias. Extra: spare. Misshapen: head.weight \(9x4, not 3x4\)"
    with pytest.raises(viz.Error, match=message):
        load(weights="w.pt")


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        ("code/net.py:build", (7, 4)),
        ("code/net.py:Net(5, Widths(6), activation=nn.Tanh)", (5, 6)),
        ("net:Net(classes=2)", (2, 4)),
    ],
)
def test_constructor_arguments(weights, model, shape, monkeypatch):
    if ".py" not in model:
        monkeypatch.chdir("code")
    path = list(sys.path)
    assert load(model).module.head.weight.shape == shape
    assert sys.path == path and "net" not in sys.modules


def test_a_whole_pickled_model_needs_the_opt_in(weights):
    subprocess.run([sys.executable, "code/net.py"], check=True)
    for options in ({"model": "whole.pt"}, {"weights": "whole.pt"}):
        with pytest.raises(viz.Error, match="--allow-pickle"):
            load(**options)
    assert load(weights="whole.pt", allow_pickle=True).layer("head").shape == (3,)
    torch.save(torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3)), "plain.pt")
    assert load("plain.pt", allow_pickle=True).layer("0").shape == (2, 6, 6)


@pytest.mark.parametrize("legacy", [False, True])
def test_a_checkpoint_runs_no_code_by_default(weights, legacy):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save(
        {"model": weights, "x": Payload()}, "w.pt", _use_new_zipfile_serialization=not legacy
    )
    with pytest.raises(viz.Error, match="runs code"):
        load(weights="w.pt")
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["w.pt", "w.safetensors"])
@pytest.mark.parametrize("kept", [0, 300])
def test_a_truncated_file_is_named(weights, name, kept):
    (torch.save if name == "w.pt" else safetensors.torch.save_file)(weights, name)
    Path(name).write_bytes(Path(name).read_bytes()[:kept])
    for options in ({"model": name}, {"weights": name}):
        with pytest.raises(viz.Error, match=f"{name}: it is truncated"):
            load(**options)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("w.pt", "no architecture.*\n.*--weights w.pt"),
        ("resnet05", "Nearest:.*resnet50"),
        ("torchvision:gogglenet", "Nearest: googlenet"),
        ("code/net.py:Nett", "Nearest: Net"),
        ("code/net.py", "net.py:Net"),
        ("gone.py:Net", "no file gone.py"),
        ("code/net.py:Net(depth=3)", "unexpected keyword"),
    ],
)
def test_mistaken_names_get_the_way_out(weights, model, message):
    torch.save(weights, "w.pt")
    with pytest.raises(viz.Error, match=message):
        load(model)


@pytest.mark.parametrize("name", ["resnet18", "torchvision:resnet18"])
@pytest.mark.parametrize("classes", [5, 1000])
def test_a_published_architecture_takes_the_head_of_its_weights(name, classes):
    module = torchvision.models.resnet18(num_classes=classes).eval()
    torch.save(module.state_dict(), "tuned.pt")
    model, x = viz.load(name, weights="tuned.pt"), torch.rand(1, 3, 32, 32)
    torch.testing.assert_close(model.module(x), module(x))
    assert model.class_name(1) == ("1" if classes == 5 else "goldfish")
    assert model.space.shape == (3, 224, 224) and model.space.mean[0] == 0.485


def test_a_grey_stem_gets_no_colour_statistics():
    torch.save(timm.create_model("resnet10t", in_chans=1, num_classes=2).state_dict(), "grey.pt")
    space = viz.load("resnet10t", weights="grey.pt").space
    assert (space.channels, space.mean) == (1, (0.0,))


def test_no_network_and_no_cache_is_said_at_the_first_failure(monkeypatch, tmp_path):
    tries = []

    def offline(*_, **__):
        tries.append(1)
        raise ConnectionError("Name or service not known")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", offline)
    with pytest.raises(viz.Error, match=r"Could not get the weights.*--weights"):
        viz.load("resnet10t")
    assert len(tries) == 1


def test_cached_weights_need_no_network(monkeypatch):
    weights = timm.create_model("resnet10t").state_dict()
    safetensors.torch.save_file(weights, "model.safetensors")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: "model.safetensors")
    model = viz.load("resnet10t")
    assert torch.equal(model.module.fc.weight, weights["fc.weight"])
    assert (model.class_name(130), model.space.size) == ("flamingo", (176, 176))
    with pytest.raises(viz.Error, match=r"134 \(crane\) and 517 \(crane\)"):
        viz.maximize(model, viz.Class("crane"))


def test_label_files_as_people_save_them(weights):
    Path("names.txt").write_bytes("\ufeffcat\r\n\r\ncafé, coffee \r\ndog\r\n\r\n".encode())
    assert load(labels="names.txt").labels == ["cat", "café, coffee", "dog"]
    Path("names.txt").write_text("label\ncat\ncow\ndog\n")
    with pytest.raises(viz.Error, match=r"4 labels for 3 classes.*no header"):
        viz.maximize(load(labels="names.txt"), viz.Class("cat"))


@needs_shared
def test_a_strangers_cifar_checkpoint_gives_pictures_that_it_recognises():
    model = viz.load(
        f"{STRANGERS}:ResNet(3)",
        weights=SHARED / "checkpoints/akamaster/resnet20-12fca82f.th",
        input_shape=(3, 32, 32),
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
    )
    x = viz.maximize(model, viz.Class(), quality="draft").inputs
    gain, offset = model.space.normalization()
    assert model.module(x.flip(-1) * gain + offset).argmax(1).tolist() == list(range(10))
    assert x.flatten(1).std(1).min() > 0.1


@pytest.mark.parametrize("prefix", ["model.", ""])
def test_a_losss_and_a_metrics_tensors_are_left_out_by_name(weights, prefix, cli):
    aids = {"criterion.pos_weight": torch.ones(3), "val_acc.correct": torch.ones(())}
    torch.save({"state_dict": renamed(weights, "", prefix) | aids}, "w.ckpt")
    with pytest.warns(UserWarning, match=r"criterion\.pos_weight, val_acc\.correct"):
        model = load(weights="w.ckpt")
    torch.testing.assert_close(dict(model.module.state_dict()), weights)
    status, _, err = cli("layers -m code/net.py:Net --weights w.ckpt --input-shape 1x8x8")
    assert status == 0 and err.count("criterion.pos_weight") == 1
    torch.save(renamed(weights | {"head2.weight": torch.ones(3)}, "", prefix) | aids, "w.ckpt")
    with pytest.raises(viz.Error, match=r"Extra: head2\.weight\."):
        load(weights="w.ckpt")


def test_two_networks_in_one_state_dict_are_not_chosen_between(weights):
    torch.save(renamed(weights, "", "teacher.") | renamed(weights, "", "student."), "w.pt")
    with pytest.raises(viz.Error, match=r"several sets of weights \(student, teacher\)"):
        load(weights="w.pt")


@pytest.mark.parametrize(
    ("name", "named"),
    [("m.onnx", "ONNX"), ("m.h5", "Keras"), ("m.pt2", "torch.export"), ("m.pt", "torch.export")],
)
def test_another_format_is_named_as_what_it_is(weights, name, named):
    Path(name).write_bytes(b"\x08\x07\x12\x07pytorch")
    if "export" in named:
        torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(1),)), "m.pt2")
        Path("m.pt2").rename(name)
    for options in ({"model": name}, {"weights": name}):
        with pytest.raises(viz.Error, match=f"{name} is an? {named}") as caught:
            load(**options)
        assert "pickle" not in str(caught.value)


BUILDERS = """
import torch
from torch import nn

def fresh():
    module = nn.Sequential(nn.Conv2d(1, 4, 3, bias=False), nn.ReLU())
    nn.init.xavier_normal_(module[0].weight)
    return module

def loaded():
    module = fresh()
    module.load_state_dict(torch.load("own.pt"))
    return module

def trained():
    module = fresh()
    module(torch.rand(1, 1, 8, 8)).sum().backward()
    torch.optim.SGD(module.parameters(), 0.01).step()
    return module
"""


@pytest.mark.parametrize(
    ("model", "is_untrained"),
    [("fresh", True), ("fresh --weights own.pt", False), ("loaded", False), ("trained", False)],
)
def test_random_weights_are_called_untrained(cli, model, is_untrained):
    Path("own.py").write_text(BUILDERS)
    torch.save({"0.weight": torch.ones(4, 1, 3, 3)}, "own.pt")
    for command in ("maximize --layer 0 --filter 0 --steps 1", "kernels"):
        status, _, err = cli(f"{command} -m own.py:{model} --input-shape 1x8x8 -o out")
        record = Path("out/results.json").read_text()
        assert (status, "untrained" in err, "untrained" in record) == (0, *[is_untrained] * 2)


def test_a_module_in_memory_is_untrained_until_its_first_step():
    module = torch.nn.Sequential(torch.nn.Conv2d(1, 8, 3))
    model = viz.Model(module, (1, 8, 8))
    assert "untrained" in viz.kernels(model).figure().axes[0].texts[1].get_text()
    module(torch.rand(1, 1, 8, 8)).sum().backward()
    torch.optim.SGD(module.parameters(), 1e-6).step()
    assert "untrained" not in viz.kernels(model).settings


def test_a_transformer_tuned_at_another_size_on_grey_pictures_beside_a_logged_loss():
    module = timm.create_model("test_vit", img_size=64, in_chans=1, num_classes=3)
    torch.save({"weights": module.state_dict(), "metrics": {"loss": torch.ones(())}}, "a.pt")
    loaded = viz.load("test_vit", weights="a.pt", input_shape=(1, 64, 64))
    assert torch.equal(loaded.module.pos_embed, module.pos_embed)
    module.head.weight.data[0, 0] = torch.nan
    torch.save(module.state_dict(), "a.pt")
    with pytest.raises(viz.Error, match=r"NaN.*head\.weight"):
        viz.load("test_vit", weights="a.pt", input_shape=(1, 64, 64))


def test_a_transformers_folder_without_a_processor_takes_its_own_weights():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
    module = transformers.ViTForImageClassification(transformers.ViTConfig(**sizes)).eval()
    module.save_pretrained("vit")
    loaded = viz.load("vit", weights="vit/model.safetensors", input_shape=(3, 32, 32))
    x = torch.rand(1, 3, 32, 32)
    torch.testing.assert_close(loaded.module(x).logits, module(x).logits)
