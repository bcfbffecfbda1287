"""The catalog's record of each domain's model in use."""

import shutil

import pytest

from ams.store.catalog import Transaction
from ams.store.maintenance import move_to_postgres, rebuild, remove_domain, remove_entries
from ams.store.writer import StoreWriter
from ams.transport.directory import DirectoryTransport
from ams.transport.messages import Publication, StreamHeader
from support import linear_model, publish

MODEL = linear_model([[1]])


def recorded(store_writer, domain="d"):
    with store_writer.catalog.reading() as catalog:
        return catalog.model_in_use(domain).version


def fail(*_):
    raise OSError("the process dies here")


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_the_record_follows_each_publication(store, request, database):
    if database == "postgres":
        move_to_postgres(store, request.getfixturevalue("postgres"))
    store_writer = StoreWriter(store)
    first, _ = publish(store_writer, MODEL), publish(store_writer, MODEL)
    publish(store_writer, MODEL, "other")
    store_writer.add_model("d", MODEL, {})
    assert recorded(store_writer) == store_writer.version_in_use("d") == 2
    store_writer.publish("d", first)
    assert recorded(store_writer) == store_writer.version_in_use("d") == 1
    remove_entries(store_writer, "d", [first])
    assert recorded(store_writer) == 0 and store_writer.version_in_use("d") is None
    assert recorded(store_writer, "other") == 1
    remove_domain(store_writer, "other")
    assert recorded(store_writer, "other") == 0 and store_writer.version_in_use("other") is None


def test_a_current_record_answers_without_reading_the_model(store_writer, monkeypatch):
    publish(store_writer, MODEL)
    monkeypatch.setattr(Publication, "decode", fail)
    assert store_writer.version_in_use("d") == 1


@pytest.mark.parametrize("catch_up", ["register", "rebuild"])
@pytest.mark.parametrize(
    ("owner", "step", "version"),
    [(DirectoryTransport, "publish", 1), (Transaction, "set_model_in_use", 2)],
)
def test_after_a_crash_the_answer_is_what_ranks_load(
    store_writer, monkeypatch, owner, step, version, catch_up
):
    publish(store_writer, MODEL)
    second = store_writer.add_model("d", MODEL, {})
    with monkeypatch.context() as patch, pytest.raises(OSError, match="dies here"):
        patch.setattr(owner, step, fail)
        store_writer.publish("d", second)
    assert recorded(store_writer) == 1
    assert (
        store_writer.version_in_use("d") == store_writer.model_in_use("d").card.version == version
    )
    if catch_up == "register":
        store_writer.register(StreamHeader("d", MODEL.schema))
    else:
        rebuild(store_writer.root)
    assert recorded(store_writer) == version


@pytest.mark.parametrize("withdrawn", [False, True])
@pytest.mark.parametrize("fate", ["kept", "deleted", "damaged", "restored"])
def test_the_record_survives_a_rebuild(store_writer, fate, withdrawn):
    catalog = store_writer.root / "catalog.sqlite"
    first, _ = publish(store_writer, MODEL), publish(store_writer, MODEL)
    shutil.copy(catalog, "backup")
    store_writer.publish("d", None if withdrawn else first)
    if fate == "deleted":
        catalog.unlink()
        assert recorded(StoreWriter(store_writer.root)) == (0 if withdrawn else 1)
    elif fate == "damaged":
        catalog.write_bytes(b"junk" * 1000)
    elif fate == "restored":
        shutil.copy("backup", catalog)
        assert store_writer.version_in_use("d") == (None if withdrawn else 1)
    rebuild(store_writer.root)
    assert recorded(StoreWriter(store_writer.root)) == (0 if withdrawn else 1)


def test_the_record_outlasts_a_damaged_publication(store_writer):
    publish(store_writer, MODEL)
    next(store_writer.root.glob("exchange/published/*/*")).write_bytes(b"damaged")
    assert store_writer.version_in_use("d") == 1 and store_writer.model_in_use("d") is None
