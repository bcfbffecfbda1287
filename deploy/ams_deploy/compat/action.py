"""Runs a user action of LLNL AMS as it is."""

import logging
import threading
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ams.domain.rows import Rows
from ams.rabbit.address import Address
from ams.rabbit.compat.config import BrokerConfig
from ams.rabbit.compat.control import Receiver, Route
from ams.store.archive import Archive
from ams.store.catalog import EntryType
from ams_deploy.compat.stores import all_entries, as_row, latest
from ams_stage.action import ActionSource, UserAction

log = logging.getLogger("ams.stage")


@dataclass(frozen=True)
class Listening:
    """Where `done-training` comes from, and where the models then are."""

    broker: BrokerConfig
    store: Path
    application: str


@dataclass(frozen=True)
class TheirAction:
    """Makes the action, in the process that will run it. `words` hold its own options."""

    source: ActionSource
    words: tuple[str, ...]
    listening: Listening | None = None

    def parse(self) -> tuple[type[Any], Namespace, list[str]]:
        """The class, its options, and the words that it leaves."""
        kind, parser = self.source.load(), ArgumentParser(add_help=False, allow_abbrev=False)
        with self.source.blamed():
            if hasattr(kind, "add_cli_args"):
                kind.add_cli_args(parser)
        return kind, *parser.parse_known_args(self.words)

    def __call__(self) -> UserAction:
        kind, options, _ = self.parse()
        with self.source.blamed():
            instance = kind.from_cli(options) if hasattr(kind, "from_cli") else kind()
        return _Action(instance, self.listening)


class _Action(UserAction):
    """Hears of models from their messages, as a list of rows of their table."""

    def __init__(self, instance: Any, listening: Listening | None) -> None:
        super().__init__(instance)
        self._turn = threading.Lock()
        if listening and hasattr(instance, "update_model_cb"):
            broker, hear = listening.broker, partial(self._hear, listening)
            for queue in {broker.status_queue, broker.exchange} - {""}:
                Receiver(Address.of(broker.url), Route(queue), hear)

    def apply(self, domain: str, rows: Rows, *, any_columns: bool = False) -> Rows:
        with self._turn:
            return super().apply(domain, rows, any_columns=any_columns)

    def new_model(self, domain: str, entry: Any) -> None:
        """`done-training` follows."""

    def _hear(self, listening: Listening, request: Any) -> None:
        if not (isinstance(request, dict) and request.get("request_type") == "done-training"):
            return
        domain = request.get("domain")
        try:
            entries = all_entries(Archive(listening.store))
            models = latest(
                [e for e in entries if (e.domain, e.type) == (domain, EntryType.MODELS)]
            )
            with self._turn:
                super().new_model(str(domain), [as_row(e, listening.application) for e in models])
        except Exception as error:
            log.warning("%a: update_model_cb failed: %r", domain, error)
