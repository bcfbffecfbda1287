"""`ams store pin` and `ams store rollback`."""

from typing import TYPE_CHECKING, Annotated

import typer

from ams.errors import InputError, StoreError
from ams_deploy.commands.options import DEFAULT_STORE, DomainOption, StoreOption, existing

if TYPE_CHECKING:
    from ams.store.archive import Archive


def pin(
    domain: DomainOption,
    store: StoreOption = DEFAULT_STORE,
    version: Annotated[int | None, typer.Option(help="Default: the one in use.")] = None,
    release: Annotated[bool, typer.Option("--release", help="Let training go on.")] = False,
) -> None:
    """Put a model into use, also in a running job, and train no other. Audits can withdraw it.

    Example: ams store pin --domain eos --version 3
    """
    from ams.store.archive import Archive

    if release and version is not None:
        raise InputError("give either --version or --release")
    archive = Archive(existing(store))
    archive.domain(domain)
    if release:
        archive.pin(domain, None)
        print(f"{domain}: training may replace the model again")
        return
    version = _in_use(archive, domain) if version is None else version
    _put_into_use(archive, domain, version, pinned=True)
    print(f"{domain}: model {version} is pinned; --release ends that")


def rollback(
    domain: DomainOption,
    store: StoreOption = DEFAULT_STORE,
    version: Annotated[int | None, typer.Option(help="Default: the one before.")] = None,
) -> None:
    """Put an earlier model into use, also in a running job, until a better one is trained.

    Example: ams store rollback --domain eos
    """
    from ams.store.archive import Archive
    from ams.store.catalog import EntryType

    archive = Archive(existing(store))
    archive.domain(domain)
    if version is None:
        current = _in_use(archive, domain)
        with archive.catalog.reading() as catalog:
            versions = [entry.version for entry in catalog.entries(domain, EntryType.MODELS)]
        if not (version := max((each for each in versions if each < current), default=None)):
            raise StoreError(f"{domain}: there is no model before {current}")
    _put_into_use(archive, domain, version, pinned=domain in archive.pins())
    print(f"{domain}: model {version} is in use")


def _in_use(archive: "Archive", domain: str) -> int:
    if not (model := archive.model_in_use(domain)):
        raise StoreError(f"{domain}: no model is in use; name one with --version")
    return int(model.card["version"])


def _put_into_use(archive: "Archive", domain: str, version: int, *, pinned: bool) -> None:
    from ams.model.file import read_model
    from ams.store.catalog import EntryType

    with archive.catalog.reading() as catalog:
        entries = {entry.version: entry for entry in catalog.entries(domain, EntryType.MODELS)}
    if version not in entries:
        known = f"{min(entries)} to {max(entries)}" if entries else "none"
        raise StoreError(f"{domain}: there is no model {version}; the store has {known}")
    model, wanted = read_model(entries[version].path), archive.domain(domain).tolerance
    if wanted and not (
        model.threshold is not None and model.tolerance and model.tolerance.covers(wanted)
    ):
        raise StoreError(f"{domain}: model {version} is not calibrated for the domain's tolerance")
    if pinned:
        archive.pin(domain, version)
    archive.publish_model(domain, model)
