"""`ams train`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from ams.errors import InputError, StoreError
from ams_deploy import adapters
from ams_deploy.commands.options import DEFAULT_STORE, StoreOption

if TYPE_CHECKING:
    from ams.domain.tolerance import Tolerance
    from ams.store.archive import Archive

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
    from ams.store.archive import Archive
    from ams_deploy.staging import stage_waiting
    from ams_orchestrator.lease import sole_orchestrator

    archive = Archive(store)
    if staged := stage_waiting(archive, adapters.frame_decoder()):
        print(staged)
    with archive.catalog.reading() as catalog:
        names = list(catalog.domains()) if domain is None else [domain]
    if not names:
        raise StoreError(f"the store {archive.root} {_why_no_rows(archive)}")
    with sole_orchestrator(archive):
        tolerances = [_state_tolerance(archive, name, rtol, atol, risk) for name in names]
        served = [_train(archive, *each, rounds) for each in zip(names, tolerances, strict=True)]
    raise typer.Exit(0 if all(served) else 1)


def _why_no_rows(archive: "Archive") -> str:
    from ams_deploy.summary import spooled_frames

    if spooled_frames(archive.root):
        return f"has only spooled frames; `ams import {archive.root / 'spool'}` stores them"
    if any(archive.root.glob("quarantine/*.frame")):
        return f"has only frames in {archive.root / 'quarantine'}, with the reasons"
    if archive.directory.waiting():
        return "has only frames that a stager is still to commit; try again"
    return "is empty; fill it with `ams run`"


def _state_tolerance(
    archive: "Archive",
    name: str,
    rtol: list[float] | None,
    atol: list[float] | None,
    risk: float | None,
) -> "Tolerance":
    from ams.domain.tolerance import DEFAULT_RISK, Tolerance
    from ams.transport.messages import Origin

    domain = archive.domain(name)
    with archive.catalog.reading() as catalog:
        known = catalog.tolerance(domain)
    if not (known or rtol or atol):
        raise InputError(f"{name}: no tolerance is known; state one with --rtol")
    old = known or Tolerance((0.0,), (0.0,), DEFAULT_RISK)
    tolerance = Tolerance.of(
        rtol or old.rtol, atol or old.atol, old.risk if risk is None else risk
    ).by_column(domain.schema)
    if rtol or atol or risk is not None:
        archive.register(Origin(name, domain.schema, tolerance), time.time())
    return tolerance


def _train(archive: "Archive", name: str, tolerance: "Tolerance", rounds: int) -> bool:
    from ams.store.training import Request, round_folder
    from ams_orchestrator.promotion import conclude
    from ams_train.job import Round

    with archive.catalog.reading() as catalog:
        stats = catalog.stats().get(name)
    for number in range(1, rounds + 1):
        folder = round_folder(archive.root)
        request = Request(
            domain=name,
            tolerance=tolerance,
            folder=folder,
            effort=number,
            seconds_per_row=stats.seconds_per_row if stats else 0.0,
        )
        result = Round(archive, request).train()
        entry, merit = conclude(archive, request, result), result.candidate
        if entry and result.problem:
            print(f"{name}: model {entry.version} is left to the audits, since {result.problem}")
        elif entry and merit:
            share = merit.answered / merit.rows
            print(
                f"{name}: model {entry.version} answers {share:.1%} of held-out rows: {entry.path}"
            )
        else:
            print(f"{name}: no new model: {result.problem or 'the one in use is as good'}")
        if not result.trained or (merit and merit.answered >= _GOOD_SHARE * merit.rows):
            break
    for advice in result.advice:
        print(f"{name}: {advice}")
    model = archive.model_in_use(name)
    return bool(model and model.tolerance and model.tolerance.covers(tolerance))
