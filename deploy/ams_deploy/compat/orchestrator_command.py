"""`AMSOrchestrator`: `ams orchestrate`, and beside it the requests and jobs of LLNL AMS."""

import json
import logging
import signal
import threading
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from ams.compat.documents import document
from ams.errors import AMSError, InputError
from ams.rabbit.address import Address
from ams.rabbit.compat.config import BrokerConfig, namespace_of
from ams.rabbit.compat.control import Destination, Receiver, on_terminate, send
from ams.settings import DEFAULT_NAMESPACE
from ams.store.writer import StoreWriter
from ams_deploy.commands.options import signal_event
from ams_deploy.compat.broker import read_broker
from ams_deploy.compat.flags import LlnlParser, entry_point
from ams_deploy.compat.job_runner import LlnlJobRunner
from ams_deploy.compat.native import native_options, run_native
from ams_orchestrator.schedulers.target import JobTarget, SchedulerKind, detect_scheduler

log = logging.getLogger("ams.orchestrator")

_POLL_SECONDS = 0.1


def _parser() -> LlnlParser:
    parser = LlnlParser(
        "AMSOrchestrator -a creds.json -j jobs.json --store ams-store",
        usage="AMSOrchestrator also takes the flags of LLNL AMS:",
        add_help=False,
    )
    parser.add_argument("--ml-uri", help="the same as --uri")
    parser.add_argument("-a", "--ams-rmq-config", type=Path, help="their credentials file")
    parser.add_argument("-j", "--job-file", type=Path, help="a JSON array of their requests")
    parser.add_argument("--fake-flux", action="store_true", help="run each job as one process here")
    parser.add_argument("--fake-rmq-update", action="store_true", help="print `done-training`")
    way = "--job-file is read directly, and `AMSBroker` sends requests through the broker"
    parser.obsolete("--fake-rmq-publish", instead=way, value=False)
    return parser


@entry_point
def main(words: list[str]) -> int:
    events = signal_event(signal.SIGTERM, signal.SIGINT), signal_event(signal.SIGUSR1)
    llnl, native = _parser().parse_known_args(words)
    if "--help" in native:
        print(_parser().format_help())
    broker = read_broker(llnl.ams_rmq_config) if llnl.ams_rmq_config else None
    given = ["--scheduler", "local"] if llnl.fake_flux else []
    given += ["--uri", llnl.ml_uri] if llnl.ml_uri and not llnl.fake_flux else []
    given += ["--broker", str(llnl.ams_rmq_config.absolute())] if broker else []
    if not (broker or llnl.job_file):
        run_native("AMSOrchestrator", "orchestrate", given + native, events)
        return 0
    options = native_options("AMSOrchestrator", "orchestrate", given + native)
    if broker and options.namespace == DEFAULT_NAMESPACE:
        native += ["--namespace", namespace_of(broker.data_queue)]
    announce = partial(_announce, None if llnl.fake_rmq_update else broker)
    runner = LlnlJobRunner(StoreWriter(options.store), announce, single_process=llnl.fake_flux)
    if llnl.job_file:
        _read_job_file(llnl.job_file, runner)

    with ThreadPoolExecutor(1, "ams-relay") as pool:
        served = pool.submit(_serve, runner, options, broker, *events)
        try:
            run_native("AMSOrchestrator", "orchestrate", given + native, events)
        except BaseException:
            events[0].set()
            raise
    served.result()
    # As a service it must exit with 0, or the launcher would restart it and rerun the failed jobs.
    return 1 if runner.failures and runner.terminated else 0


def _read_job_file(path: Path, runner: LlnlJobRunner) -> None:
    with document(path) as requests:
        for place, request in enumerate(requests if isinstance(requests, list) else [requests]):
            try:
                runner.take(request, trusted=True)
            except InputError as error:
                raise InputError(f"request {place + 1}: {error}") from None


def _announce(broker: BrokerConfig | None, domain: str) -> None:
    message = json.dumps({"request_type": "done-training", "domain": domain})
    if not broker:
        print(f"Received {message}", flush=True)
    elif broker.status_queue:
        try:
            send(Address.of(broker.url), Destination(broker.status_queue), message.encode())
        except AMSError as error:
            log.warning("%s: cannot send done-training: %s", domain, error)


def _serve(
    runner: LlnlJobRunner,
    options: Namespace,
    broker: BrokerConfig | None,
    stop: threading.Event,
    finish: threading.Event,
) -> None:
    requests: SimpleQueue[Any] = SimpleQueue()
    with ExitStack() as stack:
        stack.callback(finish.set)  # the orchestrator ends whenever this thread does
        stack.callback(runner.close)
        if broker:
            address = Address.of(broker.url)
            stack.enter_context(closing(on_terminate(address, stop)))
            if broker.submit_queue:
                route = Destination(broker.submit_queue)
                stack.enter_context(closing(Receiver(address, route, requests.put)))
        backend = SchedulerKind(options.scheduler or detect_scheduler(options.uri))
        scheduler = JobTarget(
            backend, options.uri, tuple(options.node or ()), options.shared
        ).open()
        while not stop.wait(_POLL_SECONDS):
            while not requests.empty():
                try:
                    runner.take(requests.get(), trusted=options.allow_remote_jobs)
                except InputError as error:
                    log.warning("refused a request from the broker: %s", ascii(str(error))[1:-1])
            ending = runner.terminated or finish.is_set()  # before the last look at the store
            runner.scan_store()
            if not runner.poll(scheduler) and ending:
                return
