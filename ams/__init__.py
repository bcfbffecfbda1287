"""Wrap a costly per-cell routine, state a tolerance, and let a surrogate learn it in the run."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ams.compat.allocators import (
        AMSGetAllocatorName,
        AMSListAllocators,
        AMSRegisterAllocator,
        AMSResourceType,
        AMSSetAllocator,
    )
    from ams.compat.api import (
        AMSConfigureFSDatabase,
        AMSCreateDistributedExecutor,
        AMSCreateExecutor,
        AMSDBType,
        AMSDestroyExecutor,
        AMSExecPolicy,
        AMSExecute,
        AMSFinalize,
        AMSGetDatabaseName,
        AMSInit,
        AMSQueryModel,
        AMSRegisterAbstractModel,
    )
    from ams.errors import AMSError
    from ams.executor.decorator import surrogate
    from ams.executor.executor import Executor
    from ams.executor.sessions import session
    from ams.monitor import AMSMonitor
    from ams.store.store import Store
    from ams.tensors.export import export_mlp

__all__ = [
    "AMSConfigureFSDatabase",
    "AMSCreateDistributedExecutor",
    "AMSCreateExecutor",
    "AMSDBType",
    "AMSDestroyExecutor",
    "AMSError",
    "AMSExecPolicy",
    "AMSExecute",
    "AMSFinalize",
    "AMSGetAllocatorName",
    "AMSGetDatabaseName",
    "AMSInit",
    "AMSListAllocators",
    "AMSMonitor",
    "AMSQueryModel",
    "AMSRegisterAbstractModel",
    "AMSRegisterAllocator",
    "AMSResourceType",
    "AMSSetAllocator",
    "Executor",
    "Store",
    "export_mlp",
    "session",
    "surrogate",
]

# Searched in this order when a name is first used. So the `ams` command starts without NumPy, and
# a rank does not pay for the store's h5py and SQLAlchemy.
_HOMES = (
    "errors",
    "executor.executor",
    "executor.decorator",
    "executor.sessions",
    "tensors.export",
    "monitor",
    "compat.allocators",
    "compat.api",
    "store.store",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home in _HOMES if name in __all__ else ():
            if name in (names := vars(importlib.import_module(f"ams.{home}"))):
                return globals().setdefault(name, names[name])
        raise AttributeError(f"module 'ams' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
