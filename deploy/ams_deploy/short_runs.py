"""Ends a run whose command has ended before the services were up.

Starting them would take longer than such a run did, so the launcher does their last work itself.
"""

import threading

from ams.data.stats import Stats
from ams.store.maintenance import stager_is_running
from ams.store.training import rows_for_first_round
from ams.store.writer import StoreWriter
from ams_deploy.staging import run_stager
from ams_orchestrator.policy import TrainingProgress, needs_last_round
from ams_orchestrator.promotion import read_progress
from ams_stage.writer import WriterConfig

_MOST_FRAMES = 200  # more are left to a stager, which a signal can stop


def stage_last_frames(store: StoreWriter) -> bool:
    """Stage the few frames that wait, and say whether none is left."""
    if 0 < store.directory.waiting() <= _MOST_FRAMES and not stager_is_running(store):
        stop = threading.Event()
        run_stager(store.root, None, WriterConfig(), "sequential", stop, until_idle=True)
    return not (store.directory.waiting() or stager_is_running(store))


def may_need_training(store: StoreWriter, run: str) -> bool:
    """False if an orchestrator would give no domain a last round."""
    past = read_progress(store)
    with store.catalog.reading() as catalog:
        domains, totals = catalog.domains(), catalog.stats(run)
        rows = {name: catalog.count_candidates(name, 0)[0] for name in domains}
    for name, domain in domains.items():
        stats, tolerance = totals.get(name, Stats()), domain.tolerance
        if not tolerance or 2 * stats.too_cheap > stats.rows:
            continue
        enough = rows[name] >= rows_for_first_round(tolerance.risk, stats.seconds_per_row)
        progress, has_model = past.get(name, TrainingProgress()), bool(store.version_in_use(name))
        if enough and needs_last_round(progress, tolerance, has_model):
            return True
    return False
