"""`ams store export`: writes a model as TorchScript for the LLNL AMS library, or for shipping."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ams.errors import InputError
from ams_deploy.commands.options import (
    DEFAULT_STORE,
    StoreOption,
    existing_store,
    outside_store,
)
from ams_deploy.streams import note


class Generation(StrEnum):
    """The values of `--library`: the two generations of the LLNL AMS library."""

    TENSOR = "2025"
    POINTWISE = "2024"


class ExportFormat(StrEnum):
    """The values of `--format`."""

    TORCHSCRIPT = "torchscript"
    NATIVE = "native"


def export(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PATH", help="A file, or for native a folder.")
    ],
    domain: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default for native: every domain.")
    ] = None,
    format: Annotated[
        ExportFormat, typer.Option(help="native is for AMS_MODELS, torchscript for LLNL AMS.")
    ] = ExportFormat.TORCHSCRIPT,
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
    """Write the models in use for shipping, or one as TorchScript for the LLNL AMS library.

    Example: ams store export --format native -o models
    """
    from ams.store.writer import StoreWriter
    from ams_deploy.compat.broker import ModelUpdate
    from ams_deploy.compat.export import export_model, model_to_export
    from ams_deploy.shipping import ship_models

    if format is ExportFormat.NATIVE:
        if update or threshold is not None or library is not Generation.TENSOR:
            raise InputError("--update, --threshold and --library are for the format torchscript")
        folder = outside_store(store, output)
        ship_models(StoreWriter(existing_store(store)), folder, domain, version)
        return
    if domain is None:
        raise typer.BadParameter("TorchScript holds one domain's model", param_hint="--domain")
    if output.is_dir():
        raise typer.BadParameter(f"{output} is a directory", param_hint="--output")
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
