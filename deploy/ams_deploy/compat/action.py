"""Runs an unmodified user action of LLNL AMS."""

import logging
import threading
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ams.data.rows import Rows
from ams.rabbit.address import Address
from ams.rabbit.compat.config import BrokerConfig
from ams.rabbit.compat.control import Destination, Receiver
from ams.store.catalog import EntryType
from ams.store.writer import StoreWriter
from ams_deploy.compat.stores import all_entries, as_row, latest
from ams_stage.action import ActionRunner, ActionSource

log = logging.getLogger("ams.stage")


@dataclass(frozen=True)
class ModelNotices:
    """The broker that sends `done-training`, and the store that then has the new model."""

    broker: BrokerConfig
    store: Path
    application: str


@dataclass(frozen=True)
class LlnlActionFactory:
    """A picklable factory for a user action. `words` are the action's command-line options."""

    source: ActionSource
    words: tuple[str, ...]
    notices: ModelNotices | None = None

    def parse(self) -> tuple[type[Any], Namespace, list[str]]:
        """The action's class, its parsed options, and the arguments that it does not take."""
        kind, parser = self.source.load(), ArgumentParser(add_help=False, allow_abbrev=False)
        with self.source.user_errors():
            if hasattr(kind, "add_cli_args"):
                kind.add_cli_args(parser)
        return kind, *parser.parse_known_args(self.words)

    def __call__(self) -> ActionRunner:
        kind, options, _ = self.parse()
        with self.source.user_errors():
            instance = kind.from_cli(options) if hasattr(kind, "from_cli") else kind()
        return _LlnlActionRunner(instance, self.notices)


class _LlnlActionRunner(ActionRunner):
    """An `ActionRunner` that calls `update_model_cb` on each `done-training` message.

    The callback gets the latest model as a list of rows of the LLNL AMS table `entries`.
    """

    def __init__(self, instance: Any, notices: ModelNotices | None) -> None:
        super().__init__(instance)
        self._lock = threading.Lock()
        if notices and hasattr(instance, "update_model_cb"):
            broker, on_request = notices.broker, partial(self._on_request, notices)
            for queue in {broker.status_queue, broker.exchange} - {""}:
                Receiver(Address.of(broker.url), Destination(queue), on_request)

    def apply(self, domain: str, rows: Rows, *, any_columns: bool = False) -> Rows:
        with self._lock:
            return super().apply(domain, rows, any_columns=any_columns)

    def new_model(self, domain: str, entry: Any) -> None:
        """Ignore the stager's own notice, since a `done-training` message follows."""

    def _on_request(self, notices: ModelNotices, request: Any) -> None:
        if not (isinstance(request, dict) and request.get("request_type") == "done-training"):
            return
        domain = request.get("domain")
        try:
            entries = all_entries(StoreWriter(notices.store))
            models = latest(
                [e for e in entries if (e.domain, e.type) == (domain, EntryType.MODELS)]
            )
            with self._lock:
                super().new_model(str(domain), [as_row(e, notices.application) for e in models])
        except Exception as error:
            log.warning("%a: update_model_cb failed: %r", domain, error)
