import gc
import json
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import cnnviz as viz
from cnnviz.analysis.summaries import Histograms
from cnnviz.domains.datasets.items import Item
from nets import chain, output_of, small_cnn


def pictures(count):
    return (torch.rand(count, 3, 24, 24) ** (3 * torch.rand(count, 3, 1, 1)) * 255).round() / 255


class Flow(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


@pytest.mark.parametrize(
    "given",
    [
        lambda x: TensorDataset(x, torch.zeros(len(x))),
        lambda x: TensorDataset((x - 0.4) / 0.2),
        Flow,
        lambda x: DataLoader(TensorDataset(x), batch_size=7),
        lambda x: [{"label": 0, "image": each} for each in x],
    ],
    ids=["labelled", "normalized", "iterable", "loader", "dicts"],
)
def test_the_ranking_is_brute_forces(given):
    module, data = small_cnn(), pictures(600)
    model = viz.Model(module, (3, 24, 24), mean=0.4, std=0.2)
    found = viz.exemplars(model, given(data), viz.Filter("conv2", [7, 0]), count=4, synthetic=False)
    scores = output_of(module, "conv2", (data - 0.4) / 0.2).mean((2, 3))
    for row, unit in enumerate([7, 0]):
        best, worst = scores[:, unit].topk(4), scores[:, unit].topk(2, largest=False)
        assert [int(each.name) for each in found.most[row]] == best.indices.tolist()
        assert [int(each.name) for each in found.least[row]] == worst.indices.tolist()
        assert [each.score for each in found.most[row]] == pytest.approx(
            best.values.tolist(), abs=1e-5
        )


def test_the_crop_is_where_the_unit_fired():
    module = chain(conv=nn.Conv2d(1, 1, 5, stride=2), relu=nn.ReLU())
    module.conv.weight.data.fill_(1)
    data = torch.zeros(3, 1, 31, 31)
    data[1, :, 20:25, 4:9] = 1
    found = viz.exemplars(viz.Model(module, (1, 31, 31)), data, viz.Filter("relu", 0), steps=2)
    best = found.most[0][0]
    assert (best.name, best.box) == ("1", (slice(20, 25), slice(4, 9)))
    assert best.picture.getextrema() == (255, 255) and len(found.synthetic) == 1


def test_no_more_is_held_as_the_data_grows():
    held = []

    def count_items(progress):
        if progress.done % 2560 == 0 and progress.done:
            held.append(sum(type(each) is Item for each in gc.get_objects()))

    model = viz.Model(chain(conv=nn.Conv1d(1, 2, 3)), (1, 8))
    data = Flow(torch.rand(1, 8) for _ in range(11_000))
    viz.exemplars(model, data, viz.Filter("conv"), synthetic=False, progress=count_items)
    assert len(held) == 4 and held[-1] <= held[0] + 256


def test_histograms_count_rightly_while_their_range_grows():
    scores = torch.cat(
        [torch.zeros(10, 2), torch.randn(500, 2), torch.randn(90, 2) * torch.tensor([50, 1])]
    )
    histograms = Histograms()
    for batch in scores.split(10):
        histograms.add(batch)
    for unit in range(2):
        counts, edges = histograms.of(unit)
        assert counts.tolist() == torch.histogram(scores[:, unit], edges).hist.tolist()
        assert len(counts) >= 24


def test_ctrl_c_keeps_the_best_so_far():
    def interrupt(progress):
        if progress.done:
            raise KeyboardInterrupt

    with pytest.raises(viz.Interrupted) as caught:
        viz.exemplars(
            viz.Model(small_cnn(), (3, 24, 24)), pictures(600), viz.Class(0), progress=interrupt
        )
    assert (
        0 < caught.value.result.settings["examples"] < 600 and len(caught.value.result.most[0]) == 6
    )


def test_a_broken_file_is_named_and_the_scan_goes_on(cli):
    Path("real/deep").mkdir(parents=True)
    for level in range(3):
        Image.new("L", (50, 40), 100 * level).save(f"real/deep/{level}.JPG")
    for junk in (".DS_Store", "notes.txt", "bad.png"):
        Path("real", junk).write_text("junk")
    status, _, err = cli("exemplars real -m digits --layer relu1 --filter 0-1 --steps 2 -o out")
    assert status == 1 and "bad.png" in err and "notes" not in err
    records = json.loads(Path("out/results.json").read_text())["results"]
    assert [each["kind"] for each in records[:5]] == ["synthetic", "most", "most", "most", "least"]
    assert {each["source"] for each in records[1:4]} == {f"deep/{n}.JPG" for n in range(3)}
    assert (
        "Found no picture in empty"
        in (Path("empty").mkdir(), cli("exemplars empty -m digits --class 1"))[1][2]
    )
