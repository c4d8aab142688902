import sys

import pytest
import torch

from cnnviz_cli.main import main


@pytest.fixture(autouse=True)
def seeded_and_in_a_scratch_folder(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command in this process, and returns its status, stdout and stderr."""

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["cnnviz", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code or 0, *capsys.readouterr()

    return run
