"""Wrap a costly per-cell routine, state a tolerance, and let a surrogate learn it in the run."""

import importlib
from typing import TYPE_CHECKING, Any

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
from ams.model.export import export_mlp

if TYPE_CHECKING:
    from ams.store.store import Store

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
    "AMSQueryModel",
    "AMSRegisterAbstractModel",
    "AMSRegisterAllocator",
    "AMSResourceType",
    "AMSSetAllocator",
    "Executor",
    "Store",
    "export_mlp",
    "surrogate",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # The store needs h5py and SQLAlchemy, which a rank should not pay for.
        if name == "Store":
            return importlib.import_module("ams.store.store").Store
        raise AttributeError(f"module 'ams' has no attribute {name!r}")
