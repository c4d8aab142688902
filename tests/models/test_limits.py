"""A container's or a job's limits on memory and processors."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import cnnviz as viz
from cnnviz.models import hardware, limits
from nets import CPU, small_model

LAYOUTS = {
    "version 2": (
        "0::/job/step",
        {
            "job/memory.max": "3000000000",
            "job/memory.current": "2500000000",
            "job/memory.stat": "anon 9\ninactive_file 400000000\nactive_file 100000000",
            "job/cpu.max": "50000 100000",
            "job/step/memory.max": "max",
            "job/step/cpu.max": "max 100000",
        },
    ),
    "version 1, seen from inside": (
        "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",
        {
            "memory/memory.limit_in_bytes": "3000000000",
            "memory/memory.usage_in_bytes": "2500000000",
            "memory/memory.stat": "total_inactive_file 500000000",
            "cpu/cpu.cfs_quota_us": "100000\n",
            "cpu/cpu.cfs_period_us": "100000\n",
        },
    ),
}


@pytest.mark.parametrize(("membership", "files"), LAYOUTS.values(), ids=LAYOUTS)
def test_batches_and_threads_fit_a_control_group(monkeypatch, tmp_path, membership, files):
    for name, text in (files | {"membership": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "membership")
    assert hardware.free_bytes(CPU) == 10**9 and hardware.batch_capacity(1e8, CPU) == 2
    threads, before = [], torch.get_num_threads()
    viz.maximize(
        small_model(),
        viz.Class(0),
        steps=1,
        progress=lambda _: threads.append(torch.get_num_threads()),
    )
    assert set(threads) == {1} and torch.get_num_threads() == before


def test_a_failed_allocation_is_a_message():
    def greedy(activations):
        return torch.empty(2**60, dtype=torch.uint8)[0] + activations["relu1"].mean((1, 2, 3))

    with pytest.raises(viz.Error, match="ran out of memory"):
        viz.maximize(small_model(), greedy)


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_under_a_real_cap_a_job_fits_or_is_refused():
    script = """
import resource, psutil, pytest, torch, cnnviz as viz
model = viz.load("digits")
viz.dream(model, torch.rand(1, 64, 64), steps=1)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 600_000_000, -1))
assert len(viz.maximize(model, viz.Filter("relu2"), size=300, steps=2)) == 50
assert viz.dream(model, torch.rand(1, 64, 64), size=1500, steps=2).status == ["ok"]
with pytest.raises(viz.Error, match="GB free"):
    viz.dream(model, torch.rand(1, 64, 64), size=9000)
with pytest.raises(viz.Error, match="GB free"):
    viz.Model(model.module, (1, 100_000, 100_000)).layers
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
