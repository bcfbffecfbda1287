"""Frames, files and models in the layouts of LLNL AMS, and its own samples where they are."""

import io
import json
import os
import pkgutil
import struct
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
from typer.testing import CliRunner

from servers import need_rabbitmq
from support import ROOT


def physics(rows, n_in, n_out, dtype=np.float64):
    """The values of their samples."""
    ids = np.arange(rows) if isinstance(rows, int) else np.array(rows)
    inputs = ids[:, None] + 0.25 * np.arange(n_in)
    outputs = inputs.sum(axis=1, keepdims=True) * np.arange(1, n_out + 1)
    return inputs.astype(dtype), outputs.astype(dtype)


def samples(*kinds):
    """Each sample of these kinds, with its domain and the rows that the physics computed."""
    folder = Path(os.environ.get("LLNL_AMS_SAMPLES") or ROOT.parent / "shared/llnl-ams/samples")
    if not folder.is_dir():
        pytest.skip(f"there are no files written by LLNL AMS in {folder}")
    for name, facts in json.loads((folder / "expected.json").read_text())["files"].items():
        if facts["kind"].startswith(kinds):
            ids = facts.get("row_ids") or np.arange(facts["rows"]) + facts["first_row"]
            ids = ids[ids % 3 == 0] if facts["formula"] == "debug" else ids
            rows = physics(ids, facts["n_in"], facts["n_out"], facts["dtype"])
            yield folder / name, facts["domain"], rows


def frame_2024(domain, inputs, outputs):
    name, shape = domain.encode(), (*inputs.shape, outputs.shape[1])
    header = struct.pack("<BBHHIHHH", 16, inputs.itemsize, 3, len(name), *shape, 0xBEEF)
    return header + name + np.hstack([inputs, outputs]).tobytes()


def tensor(values, order="C"):
    values = np.array(values, np.float32, order=order)
    strides = [stride // 4 for stride in values.strides]
    numbers = np.array([values.ndim, values.nbytes, *values.shape, *strides], "<u8")
    return numbers.tobytes() + values.tobytes(order)


def frame_2025(domain, inputs, outputs):
    """`inputs` and `outputs` are lists of what `tensor` gives."""
    name = domain.encode()
    header = struct.pack("<BHHHH3s", 12, 3, len(name), len(inputs), len(outputs), b"pad")
    return b"".join([header, name, *inputs, *outputs])


def hdf5(name, domain=None, **datasets):
    with h5py.File(name, "w") as file:
        if domain:
            file["domain_name"] = np.frombuffer(domain.encode(), np.int8)
        for key, values in datasets.items():
            file[key] = values
    return name


def by_column(inputs, outputs):
    sides = {"input": inputs, "output": outputs}
    return {f"{side}_{i}": x for side, values in sides.items() for i, x in enumerate(values.T)}


def credentials(address, **names):
    """Their keys for a broker. `queue_physics="q"` gives `rabbitmq-queue-physics`."""
    login = {"user": address.user, "password": address.password, "vhost": address.vhost}
    keys = {f"rabbitmq-{key.replace('_', '-')}": value for key, value in (login | names).items()}
    return {"service-host": address.host, "service-port": address.port, **keys}


def write_json(name, data):
    Path(name).write_text(json.dumps(data, indent=1))
    return str(name)


def jit(name, *arguments):
    """Call a function of torch.jit, which warns that it is deprecated."""
    import torch

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return getattr(torch.jit, name)(*arguments)


def in_process(*words, code=0):
    """The output of the `ams` command, or else the message of its error."""
    from ams.errors import AMSError
    from ams_deploy.cli import app

    result = CliRunner().invoke(app, list(map(str, words)))
    if result.exception and not isinstance(result.exception, AMSError | SystemExit):
        raise result.exception
    text = str(result.exception) if isinstance(result.exception, AMSError) else result.output
    assert result.exit_code == code, text
    return text


def assert_stored(store, domain, inputs, outputs, entry="candidates"):
    import ams

    for stored, wanted in zip(ams.Store(store).read(domain, entry), (inputs, outputs), strict=True):
        np.testing.assert_array_equal(stored, wanted)


def allows_transient_queues():
    """The tests' broker refuses them from version 4 on, as the newest does."""
    return any(need_rabbitmq().resolve().parents[1].glob("**/rabbit-3.*"))


def their_command(name, *words):
    """The command line of an installed command, whether or not it is installed."""
    module, function = _COMMANDS[name].split(":")
    start = f"from ams_deploy.compat.{module} import {function}; {function}()"
    return [sys.executable, "-c", start, *map(str, words)]


def call_theirs(name, *words, code=0):
    """Run one in this process. Gives its standard output, or else all that it says."""
    out, err = io.StringIO(), io.StringIO()
    with (
        redirect_stdout(out),
        redirect_stderr(err),
        mock.patch("sys.argv", [name, *map(str, words)]),
        mock.patch("signal.signal"),
        pytest.raises(SystemExit) as ended,
    ):
        pkgutil.resolve_name(f"ams_deploy.compat.{_COMMANDS[name]}")()
    status = ended.value.code or 0
    said = f"{out.getvalue()}{err.getvalue()}{status}"
    assert (1 if isinstance(status, str) else status) == code, said
    return said if code else out.getvalue()


_COMMANDS = {
    "AMSBroker": "small_commands:broker",
    "AMSDBStage": "stage_command:main",
    "AMSDeploy": "deploy_command:main",
    "AMSOrchestrator": "orchestrator_command:main",
    "AMSStore": "store_command:main",
    "AMSTrain": "small_commands:train",
}
