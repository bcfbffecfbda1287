"""The executor behind functions and integer handles, in the style of LLNL AMS."""

import itertools
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Any

from ams.arrays import Array
from ams.compat.models import adapted_config
from ams.compat.objects import Described, Objects, read_objects
from ams.compat.rank_files import Database, RankFile
from ams.compat.recording import Recording
from ams.data.tolerance import DEFAULT_RISK, Bound, Tolerance
from ams.errors import InputError
from ams.executor.callback import Physics
from ams.executor.config import ExecutorConfig, ModelPath
from ams.executor.executor import execute, open_runner
from ams.executor.layout import TensorBundle
from ams.executor.runner import Runner
from ams.executor.subsets import SubsetGuard
from ams.mpi.load_balancer import check_communicator
from ams.rabbit.compat.config import namespace_of
from ams.settings import Mode, Settings


class AMSExecPolicy(IntEnum):
    """Whether the ranks of a distributed executor share the physics."""

    AMS_UBALANCED = 0
    AMS_BALANCED = 1


class AMSDBType(IntEnum):
    """Where the rows go, beside the store."""

    AMS_NONE = 0
    AMS_HDF5 = 1
    AMS_RMQ = 2


@dataclass
class _Library:
    started: bool = False
    objects: Objects = field(default_factory=Objects)
    models: dict[int, Described] = field(default_factory=dict)
    executors: dict[int, Runner] = field(default_factory=dict)
    guards: dict[int, SubsetGuard] = field(default_factory=dict)  # by executor
    files: dict[int, RankFile] = field(default_factory=dict)  # by executor


_library = _Library()
_lock = threading.RLock()
# Handles are never used twice, so a stale one is always noticed.
_model_ids, _executor_ids = itertools.count(), itertools.count()


def _started() -> _Library:
    if not _library.started:
        raise InputError("call AMSInit first")
    return _library


def _described(model: int) -> Described:
    if found := _started().models.get(model):
        return found
    raise InputError(f"{model!r} is not a model; get one from AMSRegisterAbstractModel")


def runner_of(handle: int) -> Runner:
    if found := _started().executors.get(handle):
        return found
    raise InputError(f"{handle!r} is not a live executor; get one from AMSCreateExecutor")


def AMSInit() -> int:
    """Start the library, read the file `AMS_OBJECTS`, and return 0. A second call does nothing."""
    Settings.from_environment()
    with _lock:
        if not _library.started:
            path = os.environ.get("AMS_OBJECTS")
            _library.objects = read_objects(Path(path)) if path else Objects()
            _library.models = {next(_model_ids): each for each in _library.objects.domains}
            _library.started = True
    return 0


def AMSFinalize() -> int:
    """Destroy every executor, forget every model, and return 0. `AMSInit` may follow."""
    with _lock:
        for handle in list(_library.executors):
            AMSDestroyExecutor(handle)
        _library.models.clear()
        _library.started = False
    return 0


def AMSRegisterAbstractModel(
    domain_name: str,
    threshold: float | None = None,
    surrogate_path: ModelPath | None = None,
    store_data: bool = True,
    *,
    rtol: Bound | None = None,
    atol: Bound = 0.0,
    risk: float = DEFAULT_RISK,
) -> int:
    """Describe a domain and return its id.

    A known domain stays as it is, except that one without a tolerance takes the one given.

    Args:
        domain_name: The routine's name. Rows and models are stored under it.
        threshold: The score below which the given model's answers are accepted.
        surrogate_path: A model's file, to use instead of learnt models.
        store_data: Whether the rows that the physics computes are stored.
        rtol: The relative tolerance: one number, or one for each output field or column.
        atol: The absolute tolerance, likewise.
        risk: The share of the surrogate's answers that may miss the tolerance.
    """
    with _lock:
        model = AMSQueryModel(domain_name)
        if model < 0:
            config = ExecutorConfig.of(
                domain_name, rtol, atol, risk, surrogate_path, threshold, store_data
            )
            model = next(_model_ids)
            _library.models[model] = Described(config)
        elif not (known := _library.models[model]).config.tolerance:
            stated = ExecutorConfig.of(domain_name, rtol, atol, risk).tolerance
            _library.models[model] = replace(known, config=replace(known.config, tolerance=stated))
        return model


def set_tolerance(model: int, tolerance: Tolerance) -> None:
    """State a model's tolerance after it is registered, as a language without keywords must."""
    with _lock:
        described = _described(model)
        config = described.config
        if tolerance == config.tolerance:
            return
        if any(runner.domain == config.domain for runner in _library.executors.values()):
            raise InputError(f"{config.domain}: state the tolerance before making an executor")
        _library.models[model] = replace(described, config=replace(config, tolerance=tolerance))


def reconfigure(model: int, **changes: Any) -> None:
    """Change members of a model's `ExecutorConfig`, for the executors that are made afterwards."""
    with _lock:
        described = _described(model)
        _library.models[model] = replace(described, config=replace(described.config, **changes))


def AMSQueryModel(domain_name: str) -> int:
    """The id of the registered domain that is named `domain_name`, or -1."""
    models = list(_started().models.items())
    return next((model for model, each in models if each.config.domain == domain_name), -1)


def AMSCreateExecutor(
    model: int, process_id: int | None = None, world_size: int | None = None
) -> int:
    """Make an executor, and return its handle for `AMSExecute`.

    Args:
        model: A domain's id, from `AMSRegisterAbstractModel`.
        process_id: This process's rank. By default it is detected.
        world_size: The number of ranks. By default it is detected.
    """
    return _create(model, _placed(process_id, world_size), None, balance=False)


def AMSCreateDistributedExecutor(
    model: int,
    comm: Any,
    process_id: int | None = None,
    world_size: int | None = None,
    policy: AMSExecPolicy = AMSExecPolicy.AMS_UBALANCED,
) -> int:
    """Make an executor on each rank of a communicator, and return its handle.

    Args:
        model: A domain's id, from `AMSRegisterAbstractModel`.
        comm: An mpi4py communicator.
        process_id: This process's rank in it, if that is to be checked.
        world_size: Its size, likewise.
        policy: With `AMS_BALANCED`, the ranks share the physics, as with `Executor(balance=True)`.
    """
    if policy not in list(AMSExecPolicy):
        raise InputError(f"policy must be AMS_UBALANCED or AMS_BALANCED, but got {policy!r}")
    comm = check_communicator(comm)
    if process_id not in (None, comm.rank) or world_size not in (None, comm.size):
        raise InputError(
            f"process_id and world_size are {process_id} and {world_size}, but this is rank "
            f"{comm.rank} of {comm.size} in the communicator"
        )
    return _create(model, _placed(comm.rank, comm.size), comm, balance=bool(policy))


def _placed(process_id: int | None, world_size: int | None) -> Settings:
    settings = Settings.from_environment()
    rank = settings.rank if process_id is None else int(process_id)
    ranks = max(settings.ranks, rank + 1) if world_size is None else int(world_size)
    if not 0 <= rank < ranks:
        raise InputError(f"process_id must be from 0 to {ranks - 1}, but got {rank}")
    return replace(settings, rank=rank, ranks=ranks)


def _create(model: int, settings: Settings, comm: Any, *, balance: bool) -> int:
    with _lock:
        described, objects, handle = _described(model), _library.objects, next(_executor_ids)
        if objects.broker and not (settings.store or settings.broker):
            namespace = namespace_of(objects.broker.data_queue)
            settings = replace(settings, broker=objects.broker.url, namespace=namespace)
        config, recording = adapted_config(described, settings), None
        if objects.database and config.store_data and settings.mode is not Mode.OFF:
            debug = described.debug and not objects.database.text
            file = objects.database.open(config.domain, settings.rank, described.label, debug=debug)
            _library.files[handle], recording = file, Recording(file, debug)
        _library.guards[handle] = SubsetGuard(config.domain)
        _library.executors[handle] = open_runner(config, settings, comm, balance, recording)
        return handle


def AMSExecute(
    executor: int,
    physics: Physics,
    ins: Sequence[Array] = (),
    inouts: Sequence[Array] = (),
    outs: Sequence[Array] = (),
    *,
    row_dims: int = 1,
) -> None:
    """`Executor.execute`, with the same arguments, for the executor with this handle."""
    execute(runner_of(executor), physics, ins, inouts, outs, row_dims, _library.guards[executor])


def execute_compiled(executor: int, physics: Physics, fields: TensorBundle, row_dims: int) -> None:
    """`AMSExecute` for a compiled callback, whose status fails the call without a retry."""
    execute(runner_of(executor), physics, fields.ins, fields.inouts, fields.outs, row_dims)


def AMSDestroyExecutor(executor: int) -> None:
    """Deliver the rows of the executor with this handle, and free it."""
    with _lock:
        runner = runner_of(executor)
        del _library.executors[executor], _library.guards[executor]
        file = _library.files.pop(executor, None)
    if file:
        file.flush()
    runner.close()


def AMSConfigureFSDatabase(
    db_type: AMSDBType | int, path: str | os.PathLike[str] | None = None
) -> None:
    """Have the executors that are made from now on also write their rows to files in a folder.

    Args:
        db_type: `AMS_HDF5` for such files, or `AMS_NONE` for none.
        path: The folder.
    """
    if db_type not in (AMSDBType.AMS_NONE, AMSDBType.AMS_HDF5):
        raise InputError(
            f"db_type must be AMS_HDF5 or AMS_NONE, but got {db_type!r}; "
            "for a broker, set AMS_BROKER"
        )
    if db_type and not (path and isinstance(path, str | os.PathLike)):
        raise InputError(f"AMS_HDF5 needs the path of a folder, but got {path!r}")
    with _lock:
        database = Database.of(Path(path)) if db_type and path else None
        _library.objects = replace(_started().objects, database=database)


def AMSGetDatabaseName(executor: int) -> str:
    """The absolute path of an executor's file, which then holds all its rows so far, or ""."""
    runner_of(executor)
    if file := _library.files.get(executor):
        file.flush()
    return str(file.path) if file else ""
