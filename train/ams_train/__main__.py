"""The jobs that the orchestrator submits: `python -m ams_train STEP STORE FOLDER`."""

import sys
import time
from pathlib import Path

from ams.errors import AMSError
from ams.logs import configure_logging
from ams.store.training import (
    REQUEST_FILE,
    RESULT_FILE,
    WORKER_IDLE_SECONDS,
    TrainingRequest,
    TrainingStep,
)
from ams.store.writer import StoreWriter
from ams_train.job import TrainingRound

_POLL_SECONDS = 0.02


def serve(store: StoreWriter, folder: Path) -> None:
    """Answer the requests that appear in `folder`, until none has come for a while.

    Starting Python and its libraries takes longer than a round, so one job serves many.
    """
    served, deadline = None, time.monotonic() + WORKER_IDLE_SECONDS
    while time.monotonic() < deadline:
        if (request := TrainingRequest.read(folder / REQUEST_FILE)) and request != served:
            TrainingRound(store, request).train().write(request.folder / RESULT_FILE)
            served, deadline = request, time.monotonic() + WORKER_IDLE_SECONDS
        time.sleep(_POLL_SECONDS)


def main(step: str, store: str, folder: str) -> None:
    configure_logging()
    if step == TrainingStep.FIT:
        serve(StoreWriter(store), Path(folder))
    elif request := TrainingRequest.read(Path(folder, REQUEST_FILE)):
        round = TrainingRound(StoreWriter(store), request)
        if (
            result := round.export_split()
            if step == TrainingStep.DIVIDE
            else round.validate_user_model()
        ):
            result.write(request.folder / RESULT_FILE)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except AMSError as error:
        sys.exit(str(error))
