"""The job that the orchestrator submits: `python -m ams_train STORE FOLDER`."""

import sys
from pathlib import Path

from ams.logs import configure_logging
from ams.store.archive import Archive
from ams_train.job import serve

if __name__ == "__main__":
    configure_logging()
    serve(Archive(sys.argv[1]), Path(sys.argv[2]))
