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
from ams.rabbit.compat.control import Receiver, Route, on_terminate, send
from ams.settings import DEFAULT_NAMESPACE
from ams.store.archive import Archive
from ams_deploy.commands.options import set_by
from ams_deploy.compat.broker import read_broker
from ams_deploy.compat.flags import Parser, program
from ams_deploy.compat.native import our_options, run_ours
from ams_deploy.compat.relay import Relay
from ams_orchestrator.schedulers.place import Backend, Place, detect_backend

log = logging.getLogger("ams.orchestrator")

_POLL_SECONDS = 0.1


def _parser() -> Parser:
    parser = Parser(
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
    parser.gone("--fake-rmq-publish", instead=way, value=False)
    return parser


@program
def main(words: list[str]) -> int:
    events = set_by(signal.SIGTERM, signal.SIGINT), set_by(signal.SIGUSR1)
    theirs, ours = _parser().parse_known_args(words)
    if "--help" in ours:
        print(_parser().format_help())
    broker = read_broker(theirs.ams_rmq_config) if theirs.ams_rmq_config else None
    given = ["--scheduler", "local"] if theirs.fake_flux else []
    given += ["--uri", theirs.ml_uri] if theirs.ml_uri and not theirs.fake_flux else []
    given += ["--broker", str(theirs.ams_rmq_config.absolute())] if broker else []
    if not (broker or theirs.job_file):
        run_ours("AMSOrchestrator", "orchestrate", given + ours, events)
        return 0
    options = our_options("AMSOrchestrator", "orchestrate", given + ours)
    if broker and options.namespace == DEFAULT_NAMESPACE:
        ours += ["--namespace", namespace_of(broker.data_queue)]
    announce = partial(_announce, None if theirs.fake_rmq_update else broker)
    relay = Relay(Archive(options.store), announce, alone=theirs.fake_flux)
    if theirs.job_file:
        _read_job_file(theirs.job_file, relay)

    with ThreadPoolExecutor(1, "ams-relay") as pool:
        served = pool.submit(_serve, relay, options, broker, *events)
        try:
            run_ours("AMSOrchestrator", "orchestrate", given + ours, events)
        except BaseException:
            events[0].set()
            raise
    served.result()
    # As a service it must end well, or the launcher would run the failed jobs once more.
    return 1 if relay.failures and relay.terminated else 0


def _read_job_file(path: Path, relay: Relay) -> None:
    with document(path) as requests:
        for place, request in enumerate(requests if isinstance(requests, list) else [requests]):
            try:
                relay.take(request, trusted=True)
            except InputError as error:
                raise InputError(f"request {place + 1}: {error}") from None


def _announce(broker: BrokerConfig | None, domain: str) -> None:
    message = json.dumps({"request_type": "done-training", "domain": domain})
    if not broker:
        print(f"Received {message}", flush=True)
    elif broker.status_queue:
        try:
            send(Address.of(broker.url), Route(broker.status_queue), message.encode())
        except AMSError as error:
            log.warning("%s: cannot send done-training: %s", domain, error)


def _serve(
    relay: Relay,
    options: Namespace,
    broker: BrokerConfig | None,
    stop: threading.Event,
    finish: threading.Event,
) -> None:
    requests: SimpleQueue[Any] = SimpleQueue()
    with ExitStack() as stack:
        stack.callback(finish.set)  # whatever ends this ends the orchestrator
        stack.callback(relay.close)
        if broker:
            address = Address.of(broker.url)
            stack.enter_context(closing(on_terminate(address, stop)))
            if broker.submit_queue:
                route = Route(broker.submit_queue)
                stack.enter_context(closing(Receiver(address, route, requests.put)))
        backend = Backend(options.scheduler or detect_backend(options.uri))
        scheduler = Place(backend, options.uri, tuple(options.node or ()), options.shared).open()
        while not stop.wait(_POLL_SECONDS):
            while not requests.empty():
                try:
                    relay.take(requests.get(), trusted=options.allow_remote_jobs)
                except InputError as error:
                    log.warning("refused a request from the broker: %s", ascii(str(error))[1:-1])
            ending = relay.terminated or finish.is_set()  # before the last look at the store
            relay.survey()
            if not relay.tend(scheduler) and ending:
                return
