"""`ams store pin` and `ams store rollback`."""

from typing import Annotated

import typer

from ams.errors import InputError
from ams_deploy.commands.options import DEFAULT_STORE, DomainOption, StoreOption, existing_store
from ams_deploy.streams import note


def pin(
    domain: DomainOption,
    store: StoreOption = DEFAULT_STORE,
    version: Annotated[int | None, typer.Option(help="Default: the one in use.")] = None,
    release: Annotated[bool, typer.Option("--release", help="Let training go on.")] = False,
) -> None:
    """Put a model into use, also in a running job, and train no other. Audits can withdraw it.

    Example: ams store pin --domain eos --version 3
    """
    from ams.store.writer import StoreWriter
    from ams_deploy.models import PROVISIONAL, is_provisional, put_into_use, version_in_use

    if release and version is not None:
        raise InputError("give either --version or --release")
    store_writer = StoreWriter(existing_store(store))
    store_writer.domain(domain)
    if release:
        store_writer.pin(domain, None)
        print(f"{domain}: training may replace the model again")
        return
    version = version_in_use(store_writer, domain) if version is None else version
    model = put_into_use(store_writer, domain, version, pinned=True)
    print(f"{domain}: model {version} is pinned; --release ends that")
    if is_provisional(model):
        note(f"model {version} is {PROVISIONAL}")


def rollback(
    domain: DomainOption,
    store: StoreOption = DEFAULT_STORE,
    version: Annotated[int | None, typer.Option(help="Default: the one before.")] = None,
) -> None:
    """Put an earlier model into use, also in a running job, until a better one is trained.

    Example: ams store rollback --domain eos
    """
    from ams.store.writer import StoreWriter
    from ams_deploy.models import PROVISIONAL, is_provisional, put_into_use, version_before

    store_writer = StoreWriter(existing_store(store))
    version = version_before(store_writer, domain) if version is None else version
    model = put_into_use(store_writer, domain, version, pinned=domain in store_writer.pins())
    print(f"{domain}: model {version} is in use")
    if is_provisional(model):
        note(f"model {version} is {PROVISIONAL}")
