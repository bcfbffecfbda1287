"""`ams train`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from ams.errors import InputError, StoreError
from ams_deploy import adapters
from ams_deploy.commands.options import DEFAULT_STORE, StoreOption

if TYPE_CHECKING:
    from ams.data.tolerance import Tolerance
    from ams.store.writer import StoreWriter

_GOOD_SHARE = 0.98


def train(
    store: StoreOption = DEFAULT_STORE,
    domain: Annotated[str | None, typer.Option(help="Default: every domain.")] = None,
    rtol: Annotated[
        list[float] | None,
        typer.Option(help="Once, or once for each output. Default: as the last run stated."),
    ] = None,
    atol: Annotated[list[float] | None, typer.Option(help="Like --rtol.")] = None,
    risk: Annotated[float | None, typer.Option(help="The share that may violate.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="At most this many rounds.")] = 5,
) -> None:
    """Train on stored rows, and publish the model if it beats the one in use.

    Waiting frames are staged first. Exits with 1 if a domain is left without a model.

    Example: ams train --store ams-store --domain eos
    """
    from ams.store.writer import StoreWriter
    from ams_deploy.staging import stage_waiting
    from ams_orchestrator.lease import orchestrator_lease

    store_writer = StoreWriter(store)
    if staged := stage_waiting(store_writer, adapters.frame_decoder()):
        print(staged)
    with store_writer.catalog.reading() as catalog:
        names = list(catalog.domains()) if domain is None else [domain]
    if not names:
        raise StoreError(f"the store {store_writer.root} {_why_no_rows(store_writer)}")
    with orchestrator_lease(store_writer):
        tolerances = [_resolve_tolerance(store_writer, name, rtol, atol, risk) for name in names]
        served = [
            _train(store_writer, *each, rounds) for each in zip(names, tolerances, strict=True)
        ]
    raise typer.Exit(0 if all(served) else 1)


def _why_no_rows(store: "StoreWriter") -> str:
    from ams_deploy.summary import spooled_frames

    if spooled_frames(store.root):
        return f"has only spooled frames; `ams import {store.root / 'spool'}` stores them"
    if any(store.root.glob("quarantine/*.frame")):
        return f"has only frames in {store.root / 'quarantine'}, with the reasons"
    if store.directory.waiting():
        return "has only frames that a stager is still to commit; try again"
    return "is empty; fill it with `ams run`"


def _resolve_tolerance(
    store: "StoreWriter",
    name: str,
    rtol: list[float] | None,
    atol: list[float] | None,
    risk: float | None,
) -> "Tolerance":
    """The domain's tolerance with the command line's overrides, which are then recorded."""
    from ams.data.tolerance import DEFAULT_RISK, Tolerance
    from ams.transport.messages import StreamHeader

    domain = store.domain(name)
    with store.catalog.reading() as catalog:
        known = catalog.tolerance(domain)
    if not (known or rtol or atol):
        raise InputError(f"{name}: no tolerance is known; state one with --rtol")
    old = known or Tolerance((0.0,), (0.0,), DEFAULT_RISK)
    tolerance = Tolerance.of(
        rtol or old.rtol, atol or old.atol, old.risk if risk is None else risk
    ).by_column(domain.schema)
    if rtol or atol or risk is not None:
        store.register(StreamHeader(name, domain.schema, tolerance), time.time())
    return tolerance


def _train(store: "StoreWriter", name: str, tolerance: "Tolerance", rounds: int) -> bool:
    """Train for up to `rounds` rounds. Returns whether a model now serves the tolerance."""
    from ams.store.training import TrainingRequest, round_folder
    from ams_orchestrator.promotion import finish_round
    from ams_train.job import TrainingRound

    with store.catalog.reading() as catalog:
        stats = catalog.stats().get(name)
    for number in range(1, rounds + 1):
        folder = round_folder(store.root)
        request = TrainingRequest(
            domain=name,
            tolerance=tolerance,
            folder=folder,
            effort=number,
            seconds_per_row=stats.seconds_per_row if stats else 0.0,
        )
        result = TrainingRound(store, request).train()
        entry, metrics = finish_round(store, request, result), result.candidate
        if entry and result.problem:
            print(f"{name}: model {entry.version} is left to the audits, since {result.problem}")
        elif entry and metrics:
            share = metrics.answered / metrics.rows
            print(
                f"{name}: model {entry.version} answers {share:.1%} of held-out rows: {entry.path}"
            )
        else:
            print(f"{name}: no new model: {result.problem or 'the one in use is as good'}")
        if not result.trained or (metrics and metrics.answered >= _GOOD_SHARE * metrics.rows):
            break
    for advice in result.advice:
        print(f"{name}: {advice}")
    model = store.model_in_use(name)
    return bool(model and model.tolerance and model.tolerance.covers(tolerance))
