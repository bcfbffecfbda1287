"""`AMSStore`: creates, fills and queries a store, with the flags of LLNL AMS."""

import json
import shutil
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from ams.data.names import check_name, folder_name
from ams.data.rows import Rows
from ams.errors import InputError, StoreError
from ams.store.catalog import Entry, EntryType
from ams.store.maintenance import remove_entries
from ams.store.shard import Shard, write_shard
from ams.store.writer import StoreWriter
from ams_deploy.commands.options import json_object
from ams_deploy.compat.flags import LlnlParser, entry_point
from ams_deploy.compat.stores import all_entries, as_row, find_store, latest, open_store
from ams_deploy.streams import note
from ams_stage.compat.files import read_any
from ams_stage.compat.torchscript import FOLDER, add_script, is_native, remove_script
from ams_stage.importer import Importer

_EXAMPLES = {
    "create": "AMSStore create -u sqlite:///ams.db -n app -p ams-store",
    "add": "AMSStore add -u sqlite:///ams.db -n app -e data -d eos -f rows.h5",
    "remove": "AMSStore remove -u sqlite:///ams.db -n app -e data -d eos -v 1",
    "query": "AMSStore query -u sqlite:///ams.db -n app -e models -v latest",
}


def _parser() -> LlnlParser:
    parser = LlnlParser(
        _EXAMPLES["query"], prog="AMSStore", description="A store, with the flags of LLNL AMS."
    )
    commands = parser.add_subparsers(required=True, dest="command")
    for work in (_create, _add, _remove, _query):
        name, about = work.__name__[1:], work.__doc__
        each = commands.add_parser(name, example=_EXAMPLES[name], help=about, description=about)
        each.set_defaults(work=work)
        each.add_argument("-u", "--url", required=True, help="a database that notes the store")
        each.add_argument("-n", "--name", required=True, help="the application")
        if work in (_create, _add):
            each.add_argument("-p", "--path", type=Path, required=work is _create, help="the store")
        else:
            each.obsolete(
                "-p", "--path", instead="give --url and --name, or use `ams store`", fatal=True
            )
        if work is _create:
            each.obsolete("-sn", "--sname", instead="give the database with --url", fatal=True)
            continue
        each.add_argument(
            "-e", "--entry", choices=list(map(str, EntryType)), required=work != _query
        )
        each.add_argument("-d", "--domain", required=work is not _query)
        each.add_argument("-v", "--version", help="a number from 1, or `latest`")
        each.add_argument("-m", "--metadata", default="{}", help="a JSON object")
    commands.choices["add"].add_argument("-f", "--file", type=Path, required=True)
    commands.choices["add"].add_argument("-cp", "--copy", action="store_true", help="always done")
    commands.choices["remove"].add_argument("-rm", "--purge", action="store_true", help="delete")
    commands.choices["query"].add_argument("-f", "--field", help="print only this of each")
    return parser


@entry_point
def main(words: list[str]) -> None:
    began, options = time.perf_counter(), _parser().parse_args(words)
    options.work(options)
    print(f"Total time passed: {time.perf_counter() - began:.3f}")


def _create(options: Namespace) -> None:
    """Make a store, and note it in the database."""
    note(f"the store is {open_store(options.url, options.name, options.path).root}")


def _version(text: str | None) -> int | None:
    if text in (None, "latest"):
        return None
    if not (text and text.isdecimal() and 0 < int(text) < 1 << 31):
        raise InputError(f"--version must be a number from 1 or `latest`, but is {text!r}")
    return int(text)


def _add(options: Namespace) -> None:
    """Copy a file of rows, or a model, into the store."""
    domain, type, path = check_name(options.domain), EntryType(options.entry), options.file
    metadata, version = json_object(options.metadata), _version(options.version)
    store = open_store(options.url, options.name, options.path)
    importer = Importer(store, domain, read=read_any)
    if type is not EntryType.MODELS:
        entry = _add_rows(importer, path, type, metadata, version)
    elif not is_native(path):
        entry = add_script(store, domain, path, metadata, version)
    elif version:
        raise InputError("the store numbers native models itself; leave out --version")
    else:
        (entry,) = importer.add(path, type, metadata).entries
    note(f"{path}: added to {domain} as {type} version {entry.version}")


def _add_rows(
    importer: Importer, path: Path, type: EntryType, metadata: dict[str, Any], version: int | None
) -> Entry:
    """Add a file's rows as one entry, whatever its size."""
    store, pieces = importer.store, list(importer.rows(path))
    if not pieces:
        raise InputError(f"{path} holds no rows")
    streams = dict.fromkeys(stream for stream, _ in pieces)
    for stream in streams:
        importer.register(stream, path)
    shard = Shard(stream, Rows.concatenate([rows for _, rows in pieces]), {}, metadata)
    target = store.new_shard_path(stream.domain, type)
    write_shard(target, shard)
    with store.catalog.writing() as catalog:
        if version not in [entry.version for entry in catalog.entries(stream.domain, type)]:
            version, counts = catalog.claim_version(stream.domain, type, version), len(shard.rows)
            return catalog.add_entry(stream.domain, type, version, target, metadata, (counts,) * 2)
    target.unlink()
    raise StoreError(f"{stream.domain} has {type} of version {version}; a version is one file here")


def _matching(store: StoreWriter, options: Namespace) -> list[Entry]:
    wanted, version = json_object(options.metadata), _version(options.version)

    def has(entry: Entry, key: str, value: Any) -> bool:
        # LLNL AMS stores a user's own values as strings.
        return key in entry.metadata and entry.metadata[key] in (value, str(value))

    entries = [
        entry
        for entry in all_entries(store)
        if options.domain in (None, entry.domain)
        and options.entry in (None, entry.type)
        and version in (None, entry.version)
        and all(has(entry, *pair) for pair in wanted.items())
    ]
    return latest(entries) if options.version == "latest" else entries


def _query(options: Namespace) -> None:
    """Print the entries that match all that is given, as JSON."""
    entries = _matching(find_store(options.url, options.name), options)
    rows = [as_row(entry, options.name) for entry in entries]
    if options.field is None:
        print(json.dumps(rows, indent=4))
        return
    found = [row["metadata"] | row for row in rows]
    if found and not any(options.field in row for row in found):
        raise InputError(f"--field is {options.field!r}, but must be {', '.join(found[0])}")
    for row in found:
        print(json.dumps(row.get(options.field)))


def _remove(options: Namespace) -> None:
    """Remove the entries that match all that is given. Without --purge, the files are kept."""
    store = find_store(options.url, options.name)
    entries = _matching(store, options)
    kept = store.root / "removed" / options.entry / folder_name(options.domain)
    for entry in entries:
        if not options.purge and entry.path.exists():
            kept.mkdir(parents=True, exist_ok=True)
            shutil.copy2(entry.path, kept / f"{time.time_ns():020}-{entry.path.name}")
        if entry.path.is_relative_to(store.root / FOLDER):
            remove_script(entry)
        elif entry.type is EntryType.MODELS:
            remove_entries(store, entry.domain, [entry])
        else:  # LLNL AMS selection jobs do this during a run, so take no lock and reset nothing
            with store.catalog.writing() as catalog:
                catalog.remove_entry(entry)
            entry.path.unlink(missing_ok=True)
    where = f"; the files are in {kept}" if entries and not options.purge else ""
    note(f"removed {len(entries)} of the {options.entry} of {options.domain}{where}")
