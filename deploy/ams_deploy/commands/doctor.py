"""`ams doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from ams.escapes import printable
from ams_deploy.commands.options import DEFAULT_STORE, BrokerOption, SchedulerOption


def doctor(
    store: Annotated[
        Path,
        typer.Option(envvar="AMS_STORE", metavar="DIR", readable=False, help="It is not created."),
    ] = DEFAULT_STORE,
    broker: BrokerOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Check what a run needs, and say how to mend it.

    It checks the settings, the kernel, the store's file system, the broker if one is set, the
    scheduler, MPI and the C library. Exits with 1 on an error, but not on a warning.

    Example: ams doctor --store ams-store
    """
    from ams_deploy.doctor.environment import check_broker, check_scheduler, check_settings
    from ams_deploy.doctor.installation import check_c_library, check_kernel, check_mpi
    from ams_deploy.doctor.result import Severity
    from ams_deploy.doctor.storage import check_store

    checks = {
        "settings": check_settings(),
        "kernel": check_kernel(),
        "store": check_store(store.absolute()),
        "broker": check_broker(broker),
        "scheduler": check_scheduler(scheduler),
        "MPI": check_mpi(),
        "C library": check_c_library(),
    }
    failed = False
    for topic, results in checks.items():
        for result in results:
            print(f"{result.level:<9}{topic:<11}{printable(result.text)}", flush=True)
            if result.fix:
                print(f"{'':<20}to mend: {printable(result.fix)}")
            failed |= result.level is Severity.ERROR
    raise typer.Exit(int(failed))
