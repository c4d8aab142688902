"""Builds an architecture from a user's own code: `net.py:Net`, `pkg.mod:build(10, wide=True)`."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from torch import nn

from cnnviz.errors import Error, first_line, nearest, require
from cnnviz.models.model import Model

PATTERN = re.compile(
    r"(?P<source>.+?\.py|[\w.]+):(?P<name>[\w.]+)(?P<arguments>\(.*\))?", re.DOTALL
)


@dataclass(frozen=True)
class UserCode:
    source: str
    name: str
    arguments: str | None

    @classmethod
    def named_by(cls, text: str) -> UserCode | None:
        match = PATTERN.fullmatch(text.strip())
        return cls(**match.groupdict()) if match else None

    def __str__(self) -> str:
        return f"{Path(self.source).name}:{self.name}"

    @contextmanager
    def imported(self) -> Iterator[ModuleType]:
        """The module, standing in as `__main__`, where a pickle from its own script looks."""
        file = Path(self.source).resolve() if self.source.endswith(".py") else None
        require(file is None or file.is_file(), f"There is no file {self.source}.")
        with importing_from(*([file.parent, _package_root(file)] if file else [])):
            try:
                module = _run(file) if file else importlib.import_module(self.source)
            except (Exception, SystemExit) as error:
                raise Error(f"Importing {self.source} failed. {first_line(error)}") from error
            main, sys.modules["__main__"] = sys.modules["__main__"], module
            try:
                yield module
            finally:
                sys.modules["__main__"] = main

    def build(self, module: ModuleType) -> nn.Module | Model:
        """Arguments are Python, and may use the file's own names."""
        names, first = vars(module), self.name.partition(".")[0]
        require(hasattr(module, first), f"{self.source} has no {first}.{nearest(first, names)}")
        try:
            built = eval(
                self.name + (self.arguments or ""), {first: getattr(module, first)} | names
            )
            if self.arguments is None and not isinstance(built, nn.Module | Model):
                built = built()
        except Exception as error:
            raise Error(
                f"Building {self} failed. {first_line(error)}\n"
                f"Its arguments go in brackets: -m '{self}(10, width=32)'"
            ) from error
        require(
            isinstance(built, nn.Module | Model),
            f"{self} gave a {type(built).__name__}, not a module.",
        )
        return built


@contextmanager
def importing_from(*folders: Path) -> Iterator[None]:
    """Lets code import its neighbours, and shows no arguments to a script that parses them.

    What was imported from those folders is then forgotten, so that an edited file, or another
    project's file of the same name, is read afresh.
    """
    path, argv, loaded = sys.path, sys.argv, set(sys.modules)
    own = [folder for folder in map(str, [*folders, Path.cwd()]) if folder not in path]
    sys.path, sys.argv = [*own, *path], argv[:1]
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path, sys.argv = path, argv
        for name in set(sys.modules) - loaded:
            top = name.partition(".")[0]
            if any(Path(folder, end).exists() for folder in own for end in (top, f"{top}.py")):
                del sys.modules[name]


def _package_root(file: Path) -> Path:
    return next(folder for folder in file.parents if not (folder / "__init__.py").exists())


def _run(file: Path) -> ModuleType:
    name = ".".join(file.relative_to(_package_root(file)).with_suffix("").parts)
    module = ModuleType(name)
    module.__file__, module.__package__ = str(file), name.rpartition(".")[0]
    sys.modules.setdefault(name, module)  # Dataclasses and pickles look it up there.
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module
