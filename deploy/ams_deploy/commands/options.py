"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_STORE = Path("ams-store")

StoreOption = Annotated[
    Path, typer.Option("--store", envvar="AMS_STORE", metavar="DIR", help="The store's folder.")
]
