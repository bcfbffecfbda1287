"""`ams store export`: writes a model as TorchScript for the LLNL AMS library."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ams_deploy.commands.options import (
    DEFAULT_STORE,
    DomainOption,
    OutputOption,
    StoreOption,
    existing_store,
    outside_store,
)
from ams_deploy.streams import note


class Generation(StrEnum):
    """The values of `--library`: the two generations of the LLNL AMS library."""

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
    from ams.store.writer import StoreWriter
    from ams_deploy.compat.broker import ModelUpdate
    from ams_deploy.compat.export import export_model, model_to_export

    model = model_to_export(StoreWriter(existing_store(store)), domain, version)
    notice = update and ModelUpdate.of(update, domain, output, threshold)
    if notice and (threshold := notice.threshold) is None:
        note(f"{update} has no threshold; unless the simulation's is 1, give it with --threshold")
    threshold = 1.0 if threshold is None else threshold
    per_output = library is Generation.POINTWISE or bool(update)
    export_model(model, outside_store(store, output), threshold, per_output=per_output)
    advice = "its own threshold" if model.threshold is None else f"threshold {threshold:g}"
    print(f"{output}: model {model.card.version} of {domain}; use it with {advice}")
    if notice:
        notice.send()
    else:
        note('the 2024 library also needs "uq_type": "deltaUQ"')
