"""Keeps tensors on disk once there are many, so that a long run's memory stays flat."""

import io
import tempfile
import threading
import weakref
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from cnnviz.io.writing import naming_failure

IN_MEMORY = 16 << 20


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def keep(self, values: Tensor) -> Callable[[], Tensor]:
        """Returns a function that reads the values back."""
        array = values.detach().to("cpu", torch.float32).numpy()
        shape, size = array.shape, array.nbytes
        with self._lock, naming_failure("a temporary file"):
            start = self._file.seek(0, io.SEEK_END)
            self._file.write(array.tobytes())

        def read() -> Tensor:
            with self._lock:
                self._file.seek(start)
                return torch.tensor(np.frombuffer(self._file.read(size), np.float32).reshape(shape))

        return read
