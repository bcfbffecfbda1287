"""Models, rows and processes for the tests."""

import subprocess
import sys
import textwrap
import threading
import time
import uuid
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import sqlalchemy as sql

from ams.core import binding
from ams.data.rows import Reason, Rows, whole_call
from ams.data.schema import Schema
from ams.data.tolerance import Tolerance
from ams.model.file import encode_model
from ams.model.network import INPUT_COLUMN, OUTPUT_COLUMN, Layer, Model, plain_columns
from ams.store.shard import Shard, read_shard
from ams.store.writer import StoreWriter
from ams.transport.frame import FrameId
from ams.transport.messages import RowsMessage, StreamHeader
from ams_stage.policies import sequential
from ams_stage.stager import Stager

ROOT = Path(__file__).parent.parent
AMS = [sys.executable, "-m", "ams_deploy"]


def linear_model(weight, bias=0.0, **changes):
    """Gives `weight @ x + bias`. Its score is x[0], and it accepts scores below 0.5."""
    weight = np.array(weight, np.float32)
    n_out, n_in = weight.shape
    layer = Layer(
        np.vstack([weight, np.eye(1, n_in, dtype=np.float32)]),
        np.append(np.broadcast_to(bias, n_out), 0).astype(np.float32),
    )
    schema = Schema.of_columns(n_in, n_out)
    columns = plain_columns(INPUT_COLUMN, n_in), plain_columns(OUTPUT_COLUMN, n_out)
    tolerance = Tolerance.of(1e-3, 0, 0.01).by_column(schema)
    return replace(Model(schema, *columns, (layer,), None, 0.5, tolerance), **changes)


def save(model):
    path = Path(f"{uuid.uuid4().hex}.safetensors").absolute()
    path.write_bytes(encode_model(model))
    return path


def publish(store_writer, model, domain="d"):
    assert store_writer.register(StreamHeader(domain, model.schema)) is None
    entry = store_writer.add_model(domain, model, {})
    store_writer.publish(domain, entry)
    return entry


def write_frame(folder, frame):
    binding.write_frame(bytes(folder), frame)


def send(store_writer, frame):
    """As a rank without a broker does."""
    write_frame(store_writer.root / "exchange/frames", frame)


def drain(store):
    """Stage all that waits."""
    with sequential(store, None) as submit:
        return Stager(StoreWriter(store).directory, submit).run(threading.Event(), until_idle=True)


def stored_rows(store, domain="d"):
    drain(store)
    with StoreWriter(store).catalog.reading() as catalog:
        shards = catalog.entries(domain, "candidates")
    return Rows.concatenate([read_shard(shard.path).rows for shard in shards])


def rows_of(inputs, outputs, per_call=100, first_call=0):
    """Rows as a rank without a model collects them."""
    provenance = whole_call(len(inputs), 0, Reason.NO_MODEL)
    provenance["call"] = (1 + first_call + np.arange(len(inputs)) // per_call) * 2**20
    return Rows(inputs, outputs.reshape(len(inputs), -1), provenance)


def numbered(start, stop):
    """Rows with the inputs (i, i + 0.5) and the output -i."""
    numbers = np.arange(start, stop, dtype=float)
    return rows_of(np.column_stack([numbers, numbers + 0.5]), -numbers)


def stream_of(rows, domain="d", rtol=1e-3):
    schema = Schema.of_columns(rows.inputs.shape[1], rows.outputs.shape[1])
    return StreamHeader(domain, schema, rtol and Tolerance.of(rtol, 0, 0.01).by_column(schema))


def message_of(rows, domain="d", id=None):
    return RowsMessage(id or FrameId(uuid.uuid4().hex, 1), stream_of(rows, domain), rows)


def commit(store_writer, rows, domain="d", rtol=1e-3):
    stream = stream_of(rows, domain, rtol)
    assert store_writer.register(stream) is None
    return store_writer.commit_shard(Shard(stream, rows, {FrameId(uuid.uuid4().hex, 1): len(rows)}))


@contextmanager
def statements():
    """Yields a list that gains each SQL statement of this process."""
    asked = []

    def note(connection, cursor, statement, *_):
        asked.append(statement)

    sql.event.listen(sql.Engine, "before_cursor_execute", note)
    try:
        yield asked
    finally:
        sql.event.remove(sql.Engine, "before_cursor_execute", note)


def wait_for(condition, seconds=120):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the event never came"
        time.sleep(0.01)
    return value


def script(code, name="program.py"):
    """The command that runs `code`."""
    Path(name).write_text(textwrap.dedent(code))
    return [sys.executable, name]


# Before the shard's rename, after it, and inside the catalog's transaction.
COMMIT_STEPS = [
    "ams.files:_sync",
    "ams.store.catalog:Transaction.known_frames",
    "ams.store.catalog:Transaction.add_entry",
]


def killed_at(step):
    """The `ams` command, with a SIGKILL of itself in place of one function."""
    owner, _, name = step.replace(":", ".").rpartition(".")
    program = f"""
        import os, pkgutil, signal
        from ams_deploy.cli import main

        def die(self, work=True, *_):
            if work:
                os.kill(os.getpid(), signal.SIGKILL)

        setattr(pkgutil.resolve_name({owner!r}), {name!r}, die)
        main()
    """
    return script(program, f"{uuid.uuid4().hex}.py")


def run(command, code=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def ams_command(*words, code=0):
    return run([*AMS, *words], code)


def dear(rows, result):
    """Gives `result` at the cost of real physics, so that no executor steps aside."""
    time.sleep(min(0.02, 2e-5 * len(rows)))
    return result


class Recorder:
    """Physics for `execute` that sets its one output to `function(*ins)` and notes its rows."""

    def __init__(self, function):
        self.function, self.calls = function, []

    def __call__(self, ins, inouts, outs):
        self.calls.append(ins[0].copy())
        outs[0][...] = self.function(*ins)
