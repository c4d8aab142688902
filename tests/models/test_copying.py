"""The copy gives the values of the user's module, which stays as it was."""

import collections
import copy
import functools
import gc
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import cnnviz as viz
from cnnviz.models.extractor import Extractor
from menagerie import Wrapped
from nets import CPU, small_cnn

SHAPE = (3, 16, 16)
X, OTHER = torch.randint(256, (2, *SHAPE), generator=torch.Generator().manual_seed(0)) / 255
SAVED = {}
latest = None
in_a_script = None


def with_skip(keep, fetch):
    """Adds the mean of an early map, which a hook hands over, to the last."""
    module = Wrapped()
    module.body.relu1.register_forward_hook(keep)
    module.middle = lambda maps: maps * fetch().mean((1, 2, 3), keepdim=True)
    return module, fetch


def in_a_closure():
    store = []
    return with_skip(lambda *io: store.append(io[2]), lambda: store[-1])


def in_a_global():
    return with_skip(lambda *io: SAVED.update(skip=io[2]), lambda: SAVED["skip"])


def in_a_rebound_global():
    def keep(_module, _inputs, output):
        global latest
        latest = output

    return with_skip(keep, lambda: latest)


def on_a_global_model():
    global in_a_script
    in_a_script, fetch = with_skip(
        lambda *io: setattr(in_a_script, "skip", io[2]), lambda: in_a_script.skip
    )
    return in_a_script, fetch


def through_a_partial_and_a_weak_reference():
    module = Wrapped()
    module.store = types.SimpleNamespace(maps=collections.deque(maxlen=1))
    owner = weakref.ref(module)

    def keep(append, *io):
        append(io[2])

    module.body.relu1.register_forward_hook(functools.partial(keep, module.store.maps.append))
    module.middle = lambda maps: maps * owner().store.maps[0].mean((1, 2, 3), keepdim=True)
    return module, lambda: module.store.maps[0]


def in_the_closure_of_a_class():
    store = {}

    class Net(Wrapped):
        def forward(self, x):
            return super().forward(x) * store["skip"].mean((1, 2, 3))[:, None]

    module = Net()
    module.body.relu1.register_forward_hook(lambda *io: store.update(skip=io[2]))
    return module, lambda: store["skip"]


@pytest.mark.parametrize(
    "build",
    [
        *(in_a_closure, in_a_global, in_a_rebound_global, on_a_global_model),
        *(through_a_partial_and_a_weak_reference, in_the_closure_of_a_class),
    ],
)
def test_a_skip_is_this_inputs_wherever_the_hook_keeps_it(build):
    module, stored = build()
    expected = module.eval()(X[None])[0]
    module(OTHER[None])
    before, model = stored(), viz.Model(module, SHAPE)
    found = viz.activations(model, X, viz.LOGITS).maps[viz.LOGITS]
    drawn = viz.maximize(model, viz.Class([0, 1]), steps=3)
    assert stored() is before
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(drawn.scores, module(drawn.inputs).diagonal())


def zeroing(_module, _inputs, output):
    output.data[:, :4] = 0


def only_when_bright(_module, inputs):
    return (inputs[0] * 0,) if inputs[0].min().item() > 0.9 else None


@pytest.mark.parametrize("wrap", [lambda module: module, nn.DataParallel])
def test_hooks_that_change_values_count(wrap):
    module = wrap(inner := small_cnn())
    inner.conv2.register_forward_hook(zeroing)
    module.register_forward_pre_hook(only_when_bright)
    for x in (X, torch.ones(SHAPE)):
        (found,) = viz.attribute(viz.Model(module, SHAPE), x, 1).evidence
        assert found.score == pytest.approx(module(x[None])[0, 1].item(), abs=1e-6)


def test_a_hook_is_seen_as_it_now_acts():
    module, gain = small_cnn(), torch.ones(())
    module.relu2.register_forward_hook(lambda *io: io[2] * gain if gain != 1 else None)
    model = viz.Model(module, SHAPE)
    for value in (1, 5):
        gain.fill_(value)
        score = viz.attribute(model, X, 0).evidence[0].score
        assert score == pytest.approx(module(X[None])[0, 0].item(), abs=1e-6)


class Logger:
    def __init__(self, module):
        self.file, self.lock = Path("log").open("w"), threading.Lock()  # noqa: SIM115
        self.means, self.total = [], torch.zeros(())
        self.handle = module.register_forward_hook(self.note)

    def note(self, _module, _inputs, output):
        with self.lock:
            self.means.append(output.mean().item())
            self.total += output.detach().sum()
            output.register_hook(self.means.append)

    def __del__(self):
        self.handle.remove()
        self.file.close()


def test_a_hook_that_only_watches_costs_nothing_and_sees_nothing():
    module = small_cnn()
    expected = viz.maximize(viz.Model(module, SHAPE), viz.Class([0, 1]), steps=4).inputs
    logger, model = Logger(module.conv2), viz.Model(module, SHAPE)
    assert torch.equal(viz.maximize(model, viz.Class([0, 1]), steps=4).inputs, expected)
    assert Extractor(model, [viz.LOGITS], CPU).backend.knows_graph
    gc.collect()
    assert (logger.means, logger.total, logger.file.closed) == ([], 0, False)
    assert len(module.conv2._forward_hooks) == 1


@pytest.mark.parametrize(
    ("line", "acts"),
    [
        *(
            (line, True)
            for line in ("return 2 * y", "y.zero_()", "y[0] = 0", "y[n:] = 0", "y *= 2")
        ),
        *((line, False) for line in ("print(y)", "log.count += 1", "log.seen.append(y)")),
    ],
)
def test_a_hook_that_acts_only_on_other_inputs_than_the_probe_counts(line, acts):
    names, module = {}, small_cnn()
    exec(f"def hook(_, x, y, n=1):\n  if y.abs().max() > 1e6:\n    {line}", names)
    module.conv2.register_forward_hook(names["hook"])
    graph_is_known = Extractor(viz.Model(module, SHAPE), [viz.LOGITS], CPU).backend.knows_graph
    assert graph_is_known != acts


def test_a_forward_that_was_patched_runs_the_copy():
    module = small_cnn().train()
    module.forward = lambda x, original=module.forward: 2 * original(x)
    counted = module.norm1.num_batches_tracked.item()
    score = viz.attribute(viz.Model(module, SHAPE), X, 0).evidence[0].score
    assert module.norm1.num_batches_tracked == counted
    assert score == pytest.approx(module.eval()(X[None])[0, 0].item(), abs=1e-6)


@pytest.mark.parametrize("is_loaded", [False, True])
def test_each_call_sees_the_module_as_it_then_is(is_loaded):
    model = viz.load("digits")
    model = model if is_loaded else viz.Model(model.module, space=model.space)
    module, x = model.module, torch.randint(256, (1, 28, 28)) / 255

    def edits():
        yield
        module.relu2 = nn.Tanh()
        yield
        module.fc2.weight.data.neg_()
        yield
        module.conv2.padding, module.pool2.kernel_size = (1, 1), 4
        yield
        module.fc2, model.labels = nn.Sequential(nn.Linear(100, 3)), None
        yield

    for _ in edits():
        expected = module(model.space.encode(x[None]))[0]
        torch.testing.assert_close(viz.activations(model, x, "fc2").maps["fc2"], expected)
        assert model.layer("fc2").shape == expected.shape
    assert model.layer("conv2").shape == (50, 13, 13) and model.layers[-2].name == "fc2.0"


def test_a_copy_for_another_size_takes_no_hooks_from_a_run_on_another_thread():
    model, x = viz.load("digits"), torch.rand(1, 1, 8, 8)
    running, copying = (Extractor(model, ["conv2"], CPU) for _ in range(2))
    with ThreadPoolExecutor(1) as pool:
        found = []

        def meanwhile(output):
            found.append(pool.submit(copying.exact, x))
            wait(found, timeout=0.3)

        site = model.layer("conv1").site
        running._eager(torch.rand(1, 1, 28, 28), edits={site: meanwhile})
        assert torch.equal(found[0].result()["conv2"], running.exact(x)["conv2"])


def test_jobs_on_two_threads_give_what_they_give_alone():
    model, x = viz.load("digits"), torch.randint(256, (1, 28, 28)) / 255
    drawer = viz.Maximizer(model=model, objective=viz.Class(), steps=6)
    meeting = None

    def job(unit):
        def meet(_):
            return meeting and meeting.wait(30)

        return [
            viz.maximize(model, viz.Neuron("conv2", unit), steps=6, progress=meet).inputs,
            viz.attribute(model, x, unit, method=["gradcam", "smoothgrad"], progress=meet).maps,
            viz.receptive_field(model, viz.Neuron("conv2", unit)).influence,
            drawer([unit]).inputs,
        ]

    expected, state = list(map(job, (1, 2))), torch.get_rng_state()
    meeting = threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        torch.testing.assert_close(list(pool.map(job, (1, 2))), expected)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "mixing",
    [
        lambda maps: maps / maps.max(),
        lambda maps: maps / len(maps),
        lambda maps: maps.cumsum(0),
        lambda maps: maps + maps.flip(0),
        lambda maps: maps.softmax(0) * maps,
    ],
)
def test_samples_that_a_forward_mixes_are_run_alone(mixing):
    module = Wrapped(middle=mixing).eval()
    drawn = viz.maximize(viz.Model(module, SHAPE), viz.Class(), steps=3)
    expected = torch.cat([module(x[None]) for x in drawn.inputs]).diagonal()
    torch.testing.assert_close(drawn.scores, expected)


def test_a_model_that_remembers_its_inputs_is_refused():
    class Smoothed(Wrapped):
        memory = 0

        def forward(self, x):
            self.memory = self.memory / 2 + x.mean()
            return super().forward(x + self.memory)

    module = Smoothed()
    with pytest.raises(viz.Error, match="keeps state from one call"):
        viz.layers(viz.Model(module, SHAPE))
    assert module.memory == 0


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize(
    "run",
    [
        torch.no_grad()(lambda body, x: body(x)),
        lambda body, x: body(x).detach(),
        lambda body, x: checkpoint(body, x, use_reentrant=True),
        lambda body, x: checkpoint(body, x, use_reentrant=False),
    ],
    ids=["no_grad", "detach", "reentrant checkpoint", "checkpoint"],
)
def test_a_cut_gradient_makes_no_difference(run):
    class Cut(Wrapped):
        def forward(self, x):
            return self.fc(run(self.body, x).mean((2, 3)))

    module, whole = Cut(), Wrapped()
    whole.load_state_dict(module.state_dict())
    cut, expected = (
        viz.attribute(viz.Model(each, SHAPE), X, 1, method=["gradcam", "saliency", "occlusion"])
        for each in (module, whole)
    )
    torch.testing.assert_close(cut.maps, expected.maps, atol=1e-6, rtol=1e-3)
    assert viz.maximize(viz.Model(module, SHAPE), viz.Class(1), steps=3).status == ["ok"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_an_int8_model_is_named_as_one():
    module = torch.ao.quantization.quantize_dynamic(copy.deepcopy(small_cnn()), {nn.Linear})
    with pytest.raises(viz.Error, match=r"int8.*float model"):
        viz.layers(viz.Model(module, SHAPE))


@pytest.mark.parametrize(
    "parts", [iter, lambda x: x.split(4), lambda x: (x[n] for n in range(len(x)))]
)
def test_a_forward_that_loops_over_its_samples(parts):
    class Looping(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = small_cnn()

        def forward(self, x):
            return torch.cat([self.net(part.view(-1, 3, 24, 24)) for part in parts(x)])

    module, data = Looping(), torch.rand(9, 3, 24, 24)
    model = viz.Model(module, (3, 24, 24))
    best = viz.exemplars(model, data, viz.Class(1), synthetic=False).most[0][0]
    assert best.score == pytest.approx(module(data)[:, 1].max().item(), abs=1e-5)
    assert viz.maximize(model, viz.Filter("net.relu2", [0, 1]), steps=2).inputs.shape[0] == 2


@pytest.mark.parametrize(
    "edit",
    [
        lambda module: module.fc2.bias.data.add_(1),
        lambda module: setattr(module.fc2.bias, "data", module.fc2.bias.data + 1),
        lambda module: setattr(module.fc2, "bias", nn.Parameter(module.fc2.bias + 1)),
        lambda module: module.fc2.register_forward_hook(lambda _module, _x, y: y + 1),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_published_model_is_seen_as_it_is_after_any_edit(edit, dtype):
    model, x = viz.load("digits"), torch.rand(1, 28, 28)
    model.module.to(dtype)
    before = viz.attribute(model, x, 3).evidence[0].score
    edit(model.module)
    assert viz.attribute(model, x, 3).evidence[0].score == pytest.approx(before + 1, abs=1e-4)
