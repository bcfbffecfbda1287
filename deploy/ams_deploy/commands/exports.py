"""`ams store view` and `ams store export`."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ams.errors import InputError, StoreError
from ams_deploy.commands.options import DEFAULT_STORE, DomainOption, StoreOption, existing
from ams_deploy.streams import note

OutputOption = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", dir_okay=False)]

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

    shards = Store(existing(store)).shards(domain, entry, version)
    if not shards:
        raise StoreError(f"{domain}: there are no {entry}")
    write_view(_outside(store, output), shards)
    print(f"{output}: {sum(shard.rows for shard in shards):,} rows in {len(shards):,} shards")
    if len(shards) > _MANY_FILES:
        note(f"a reader needs `ulimit -n` above {len(shards)}, or it silently gets NaN")


def _outside(store: Path, output: Path) -> Path:
    kept = (store.resolve() / folder for folder in ("candidates", "data", "models"))
    if any(map(Path(os.path.realpath(output)).is_relative_to, kept)):
        raise InputError(f"{output} is among the store's own files; write it elsewhere")
    return output


class Generation(StrEnum):
    TENSOR = "2025"
    POINTWISE = "2024"


def export(
    domain: DomainOption,
    output: OutputOption,
    store: StoreOption = DEFAULT_STORE,
    version: Annotated[
        int | None, typer.Option(help="Default: the model in use, unless it is provisional.")
    ] = None,
    library: Annotated[
        Generation, typer.Option(help="Sets the uncertainty's shape. Both read the default.")
    ] = Generation.TENSOR,
    threshold: Annotated[
        float | None,
        typer.Option(help="The one that the simulation has. Default: that of --update, or 1."),
    ] = None,
    update: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="AMS_OBJECTS or credentials of a running 2024 library."),
    ] = None,
) -> None:
    """Write a model, with its gate, as TorchScript for the LLNL AMS library.

    Example: ams store export --domain eos -o eos.pt
    """
    from ams.store.archive import Archive
    from ams_deploy.compat.broker import Update
    from ams_deploy.compat.export import export_model, model_to_export

    model = model_to_export(Archive(existing(store)), domain, version)
    notice = update and Update.of(update, domain, output, threshold)
    if notice and (threshold := notice.threshold) is None:
        note(f"{update} has no threshold; unless the simulation's is 1, give it with --threshold")
    threshold = 1.0 if threshold is None else threshold
    per_output = library is Generation.POINTWISE or bool(update)
    export_model(model, _outside(store, output), threshold, per_output=per_output)
    advice = "its own threshold" if model.threshold is None else f"threshold {threshold:g}"
    print(f"{output}: model {model.card.version} of {domain}; use it with {advice}")
    if notice:
        notice.send()
    else:
        note('the 2024 library also needs "uq_type": "deltaUQ"')
