"""What a process knows of one domain: the model on offer, and the counts to report."""

import logging
import time
from collections.abc import Hashable
from dataclasses import dataclass

from ams.domain.schema import Schema
from ams.domain.stats import Stats
from ams.errors import AMSError
from ams.inference.backend import NativeBackend, open_backend
from ams.link.outbox import Outbox, Sender
from ams.model.file import decode_model
from ams.model.network import Model
from ams.transport.interface import Uplink
from ams.transport.messages import Origin

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Offer:
    """A model that is ready to run. Once `withdrawn`, no executor of the process uses it."""

    version: int
    model: Model
    backend: NativeBackend
    sequence: int = 0  # of its publication
    withdrawn: bool = False
    identity: Hashable = None  # equal for two loads of one publication, or of one file


class Channel:
    """Calls read `offer` and `schema`, which the link's thread replaces."""

    def __init__(self, domain: str) -> None:
        self.domain = domain
        self.offer: Offer | None = None
        self.schema: Schema | None = None
        self.senders: list[Sender] = []
        self._sequence = 0
        self._last_problem = ""
        self._origin: Origin | None = None
        self._retired = Stats()
        self._reported = Stats()
        self._began = 0.0  # when the first call was noticed

    def refresh(self, transport: Uplink, *, load: bool) -> None:
        """Take up a new publication. If it is unusable, the old model goes on serving."""
        try:
            publication = transport.latest(self.domain, self._sequence)
            if publication is None:
                return
            self._sequence, self.schema = publication.sequence, publication.schema
            if not (publication.version and load):
                self.offer = None
                return
            began = time.perf_counter()
            model = decode_model(publication.model)
            backend, identity = open_backend(model), (self._sequence, hash(publication.model))
            self.offer = Offer(publication.version, model, backend, self._sequence, False, identity)
            self._retired.load_seconds += time.perf_counter() - began
        except (AMSError, OSError) as error:
            if str(error) != self._last_problem:
                log.warning("%s: cannot use the published model: %s", self.domain, error)
            self._last_problem = str(error)

    def retire(self, sender: Sender) -> None:
        """Keep the counts of an executor that has closed."""
        self.notice_calls()
        self.senders.remove(sender)
        self._origin = sender.origin or self._origin
        self._retired.merge(sender.stats)

    def notice_calls(self) -> None:
        """Note when the domain's time in this process begins."""
        if not self._began and any(each.origin for each in self.senders):
            spent = max(each.stats.total_seconds for each in self.senders)
            self._began = time.time() - spent

    def totals(self) -> tuple[Origin | None, Stats]:
        """The counts of all the domain's executors, open or closed."""
        total = Stats()
        total.merge(self._retired)
        for sender in self.senders:
            self._origin = sender.origin or self._origin
            total.merge(sender.stats)
        return self._origin, total

    def report(self, outbox: Outbox, origin: Origin | None, total: Stats) -> None:
        """Send `totals`, unless they are the ones sent last."""
        news = total.calls and total != self._reported
        if origin and news and outbox.report(origin, total, self._began or time.time()):
            self._reported = total

    def forget_counts(self) -> None:
        """After a fork: the parent reports what happened before it."""
        self._retired, self._reported, self._began = Stats(), Stats(), 0.0
        for sender in self.senders:
            sender.stats = Stats()
