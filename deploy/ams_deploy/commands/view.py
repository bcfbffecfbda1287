"""`ams store view`."""

from typing import Annotated

import typer

from ams.errors import StoreError
from ams_deploy.commands.options import (
    DEFAULT_STORE,
    DomainOption,
    OutputOption,
    StoreOption,
    existing_store,
    outside_store,
)
from ams_deploy.streams import note

_MANY_FILES = 900  # a process may usually open 1,024


def view(
    domain: DomainOption,
    output: OutputOption,
    store: StoreOption = DEFAULT_STORE,
    entry: Annotated[str, typer.Option(help="candidates or data.")] = "candidates",
    version: Annotated[list[int] | None, typer.Option(help="Default: all.")] = None,
) -> None:
    """Write an HDF5 file whose virtual `inputs` and `outputs` join the shards, without a copy.

    Example: ams store view --domain eos --version 1 --version 2 -o eos.h5
    """
    from ams.store.store import Store
    from ams.store.view import write_view

    shards = Store(existing_store(store)).shards(domain, entry, version)
    if not shards:
        raise StoreError(f"{domain}: there are no {entry}")
    write_view(outside_store(store, output), shards)
    print(f"{output}: {sum(shard.rows for shard in shards):,} rows in {len(shards):,} shards")
    if len(shards) > _MANY_FILES:
        note(f"a reader needs `ulimit -n` above {len(shards)}, or it silently gets NaN")
