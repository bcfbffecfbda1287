"""`AMSDBStage`: `ams stage` and `ams import`, with the flags of LLNL AMS."""

import os
import signal
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from ams.data.rows import Reason, Rows, whole_call
from ams.errors import FormatError, InputError
from ams.rabbit.address import Address
from ams.rabbit.compat.config import namespace_of
from ams.rabbit.compat.control import on_terminate
from ams.settings import Settings
from ams.store.writer import StoreWriter
from ams_deploy.commands.options import signal_event
from ams_deploy.compat.action import LlnlActionFactory, ModelNotices
from ams_deploy.compat.broker import read_broker
from ams_deploy.compat.flags import LlnlParser, entry_point
from ams_deploy.compat.stores import open_store
from ams_deploy.importing import BulkImport
from ams_deploy.staging import BrokerSource, run_stager
from ams_deploy.streams import note
from ams_stage.action import ActionRunner, ActionSource
from ams_stage.compat.files import read_any
from ams_stage.compat.frames import decode_any
from ams_stage.compat.sources import LlnlSources
from ams_stage.importer import Importer
from ams_stage.policies import POLICIES
from ams_stage.readers.arrays import RowChunk
from ams_stage.readers.columns import ColumnSelection
from ams_stage.writer import WriterConfig

_NO_DOMAIN = "unknown-domain"


def _general() -> LlnlParser:
    parser = LlnlParser(add_help=False)
    parser.add_argument("-l", "--load", type=Path, help="the Python file of a user action")
    parser.add_argument("--class", dest="name", help="its class, which may add options")
    parser.add_argument("-p", "--policy", choices=list(POLICIES), default="process")
    parser.add_argument("-m", "--mechanism", choices=["fs", "network"], default="fs")
    return parser


def _pipeline() -> LlnlParser:
    about = "Stage files or messages, with the flags of LLNL AMS."
    parser = LlnlParser(
        "AMSDBStage --store ams-store --src rows --pattern '*.h5'",
        prog="AMSDBStage",
        description=about,
        parents=[_general()],
    )
    parser.add_argument("-url", "--db-url", help="a database that notes the store")
    parser.add_argument("-a", "--application-name", default="")
    parser.add_argument("--store", nargs="?", type=Path, help="in place of --db-url and --dest")
    parser.add_argument("-d", "--dest", type=Path, help="the store, or its folder `candidates`")
    parser.add_argument("--db-type", choices=["dhdf5", "shdf5", "csv"], default="dhdf5")
    files, network = map(parser.add_argument_group, ("with fs", "with network"))
    files.add_argument("-s", "--src", type=Path, help="a folder; its files are not deleted")
    files.add_argument("--pattern", help="such as '*.h5'")
    files.add_argument("-st", "--src-type", help="not needed: the content tells")
    files.add_argument("--domain", help=f"default: each file's own, or {_NO_DOMAIN}")
    network.add_argument("-c", "--creds", type=Path, help="a credentials file")
    network.add_argument("-u", "--update-rmq-models", action="store_true")
    network.add_argument("--until-idle", action="store_true", help="exit when nothing is waiting")
    parser.obsolete("-jm", "--json-monitoring", instead="use `ams status --json`")
    parser.obsolete("--stage-dir", instead="shards appear whole in the store that --dest names")
    parser.obsolete("--no-store", instead="give another store with --dest", value=False, fatal=True)
    way = "give --dest, --db-url and --application-name"
    parser.obsolete("-db", "--persistent-db-path", instead=way, fatal=True)
    return parser


def check_options(words: list[str]) -> None:
    """Refuse options that neither a user action nor the stager has taken."""
    if unknown := _pipeline().parse_known_args(words)[1]:
        raise InputError(f"neither the stager nor its user action takes {unknown[0]!r}")


@entry_point
def main(words: list[str]) -> int:
    stop = signal_event(signal.SIGTERM, signal.SIGUSR1)
    general, words = _general().parse_known_args(words)
    if bool(general.load) != bool(general.name):
        raise InputError("--load and --class go together")
    action = None
    if general.load:
        action = LlnlActionFactory(
            ActionSource(general.load.absolute(), general.name), tuple(words)
        )
        words = action.parse()[2]
    options = _pipeline().parse_args(words, general)
    needed = ["src", "pattern"] if options.mechanism == "fs" else []
    if not options.store:
        needed += ["db_url", "application_name", *["creds"] * (options.mechanism == "network")]
    if missing := [name.replace("_", "-") for name in needed if not getattr(options, name)]:
        raise InputError(f"--mechanism {options.mechanism} needs --{' and --'.join(missing)}")
    if options.db_type != "dhdf5":
        note("--db-type is ignored; shards have the layout dhdf5, which `ams.Store` reads")
    place = options.db_url, options.application_name, options.dest
    store = StoreWriter(options.store) if options.store else open_store(*place)
    if options.mechanism == "fs":
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # an import that is cut short can go on
        return _from_files(store, options, action)
    signal.signal(signal.SIGINT, lambda *_: stop.set())
    return _from_network(store, options, action, stop)


def _from_network(
    store: StoreWriter, options: Namespace, action: LlnlActionFactory | None, stop: threading.Event
) -> int:
    """Stage from the broker in `--creds`, or without that option as `ams stage` does."""
    settings, idle = Settings.from_environment(), options.until_idle
    with ExitStack() as stack:
        if options.creds:
            broker = read_broker(options.creds)
            if not (queue := broker.data_queue):
                raise InputError(f"{options.creds}: the key 'rabbitmq-queue-physics' is missing")
            if action and options.update_rmq_models:
                notices = ModelNotices(broker, store.root, options.application_name)
                action = replace(action, notices=notices)
            namespace = settings.namespace if "AMS_NAMESPACE" in os.environ else namespace_of(queue)
            address = Address.of(broker.url)
            also_read = frozenset([namespace, namespace_of(queue)])
            source: BrokerSource | None = BrokerSource(address, namespace, queue, also_read)
            stack.enter_context(closing(on_terminate(address, stop)))
        else:
            source = (
                BrokerSource(Address.of(settings.broker), settings.namespace)
                if settings.broker
                else None
            )
        config = WriterConfig(action, decode_any)
        print(run_stager(store.root, source, config, options.policy, stop, until_idle=idle))
    return 0


def _from_files(store: StoreWriter, options: Namespace, action: LlnlActionFactory | None) -> int:
    if not options.src.is_dir():
        raise InputError(f"--src {options.src} is not a folder")
    try:
        files = sorted(str(file) for file in options.src.glob(options.pattern) if file.is_file())
    except (ValueError, NotImplementedError) as error:
        raise InputError(f"--pattern {options.pattern!r}: {error}") from None
    if not files:
        note(f"no file in {options.src} matches {options.pattern!r}")
    read = partial(_read, action() if action else None, options.domain)
    job = BulkImport(Importer(store, read=read), LlnlSources())
    job.run(files)
    print(job.staged)
    return 1 if job.failures or job.staged.quarantined else 0


def _read(
    action: ActionRunner | None, domain: str | None, path: Path, columns: ColumnSelection
) -> Iterator[RowChunk]:
    for inputs, outputs, own, _ in read_any(path, columns):
        name = domain or own or _NO_DOMAIN
        if action and len(inputs):
            rows = Rows(inputs, outputs, whole_call(len(inputs), 0, Reason.IMPORTED))
            try:
                rows = action.apply(name, rows, any_columns=True)
            except Exception as error:
                raise FormatError(f"{path}: the user action failed: {error!r}") from None
            inputs, outputs = rows.inputs, rows.outputs
        yield RowChunk(inputs, outputs, name)
