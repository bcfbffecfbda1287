"""A file for each domain and rank, in the layouts that the LLNL AMS library writes."""

import importlib
import logging
import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ams.arrays import Array
from ams.errors import InputError, StoreError
from ams.executor import process
from ams.floats import quiet_floats

log = logging.getLogger(__name__)

_CHUNK_ROWS = 1024
_HELD_BYTES, _HELD_SECONDS = 4 << 20, 1.0

Datasets = dict[str, Array]


class RankFile:
    """Is open only while rows are appended, so that a kill between two appends leaves it whole."""

    def __init__(self, path: Path, domain: str, *, by_column: bool) -> None:
        self.path, self.domain, self._by_column = path, domain, by_column
        self._lock, self._owner = threading.Lock(), os.getpid()
        self._held: list[Datasets] = []
        self._bytes, self._written, self._warned = 0, time.monotonic(), False
        try:
            self._append({})
        except (OSError, ValueError) as error:
            raise StoreError(f"{domain}: cannot write to {path}: {error}") from None

    def add(self, inputs: Array, outputs: Array, answered: Array | None = None) -> None:
        if os.getpid() != self._owner:
            self._lose("a forked process cannot share the file")
            return
        rows = {"input": inputs, "output": outputs}
        with self._lock:
            self._held.append(rows if answered is None else rows | {"predicate": answered})
            self._bytes += inputs.nbytes + outputs.nbytes
        if self._bytes >= _HELD_BYTES or time.monotonic() - self._written >= _HELD_SECONDS:
            self.flush()

    def flush(self) -> None:
        """A failure does not stop the simulation."""
        if os.getpid() != self._owner:
            return
        with self._lock, quiet_floats():
            held, self._held, self._bytes = self._held, [], 0
            try:
                if held:
                    self._append(self._datasets(held))
            except (OSError, ValueError, RuntimeError) as error:
                self._lose(str(error))
            self._written = time.monotonic()

    def _lose(self, cause: str) -> None:
        if not self._warned:
            log.error("%s: rows are not written to %s: %s", self.domain, self.path, cause)
        self._warned = True

    def _datasets(self, held: list[Datasets]) -> Datasets:
        datasets: Datasets = {}
        for name in held[0]:
            values = np.concatenate([rows[name] for rows in held])
            if name == "predicate":
                datasets[name] = values
            elif self._by_column:
                datasets |= {f"{name}_{i}": column for i, column in enumerate(values.T)}
            else:
                datasets[f"{name}_data"] = values.astype(np.float32)
        return datasets

    def _append(self, datasets: Datasets) -> None:
        h5py = importlib.import_module("h5py")  # only a rank with such a file pays for it
        with h5py.File(self.path, "a", locking=False) as file:
            name = np.frombuffer(self.domain.encode(), np.int8)
            if "domain_name" not in file:
                file["domain_name"] = name
            if not np.array_equal(file["domain_name"], name):
                raise ValueError("it holds another domain")
            there = {key: file[key].shape[1:] for key in file if key != "domain_name"}
            if there and datasets and there != {k: v.shape[1:] for k, v in datasets.items()}:
                raise ValueError("it holds other columns")
            for key, values in datasets.items():
                _extend(file, key, values)


def _extend(file: Any, name: str, values: Array) -> None:
    row = values.shape[1:]
    if name not in file:
        growing = {"maxshape": (None, *row), "chunks": (_CHUNK_ROWS, *row)}
        file.create_dataset(name, (0, *row), values.dtype, **growing)
    dataset = file[name]
    dataset.resize(len(dataset) + len(values), axis=0)
    dataset[-len(values) :] = values


class _TextFile(RankFile):
    def _append(self, datasets: Datasets) -> None:
        with self.path.open("a+", encoding="ascii") as file:
            if not datasets:
                return
            file.seek(0)
            header, wanted = file.readline(), ":".join(datasets) + "\n"
            if header not in ("", wanted):
                raise ValueError("it holds other columns")
            rows = zip(*(column.tolist() for column in datasets.values()), strict=True)
            lines = "".join(":".join(map(repr, row)) + "\n" for row in rows)
            file.write(lines if header else wanted + lines)


_files: dict[Path, RankFile] = {}  # executors of one domain share theirs


@dataclass(frozen=True)
class Database:
    """A folder of HDF5 files, or of CSV files if `text`."""

    folder: Path
    text: bool

    @classmethod
    def of(cls, folder: Path, *, text: bool = False) -> "Database":
        if not folder.is_dir():
            raise InputError(f"the database's folder {folder.absolute()} does not exist")
        return cls(folder.absolute(), text)

    def open(self, domain: str, rank: int, label: str, *, debug: bool) -> RankFile:
        suffix = ".csv" if self.text else ".debug.h5" if debug else ".h5"
        path = self.folder / f"{label or domain}_{rank}{suffix}"
        if path in _files:
            _files[path].flush()
        if path not in _files or _files[path].domain != domain or not path.exists():
            kind = _TextFile if self.text else RankFile
            _files[path] = kind(path, domain, by_column=bool(label) or self.text)
        return _files[path]


def _flush_all() -> None:
    for file in list(_files.values()):
        file.flush()


process.before_exit.append(_flush_all)
