"""The catalog's record of each domain's model in use."""

import shutil

import pytest

from ams.store.catalog import Transaction
from ams.store.maintenance import move_to_postgres, rebuild, remove_domain, remove_entries
from ams.store.writer import StoreWriter
from ams.transport.directory import DirectoryTransport
from ams.transport.messages import Origin, Publication
from support import linear_model, publish

MODEL = linear_model([[1]])


def recorded(archive, domain="d"):
    with archive.catalog.reading() as catalog:
        return catalog.model_in_use(domain).version


def fail(*_):
    raise OSError("the process dies here")


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_the_record_follows_each_publication(store, request, database):
    if database == "postgres":
        move_to_postgres(store, request.getfixturevalue("postgres"))
    archive = StoreWriter(store)
    first, _ = publish(archive, MODEL), publish(archive, MODEL)
    publish(archive, MODEL, "other")
    archive.add_model("d", MODEL, {})
    assert recorded(archive) == archive.version_in_use("d") == 2
    archive.publish("d", first)
    assert recorded(archive) == archive.version_in_use("d") == 1
    remove_entries(archive, "d", [first])
    assert recorded(archive) == 0 and archive.version_in_use("d") is None
    assert recorded(archive, "other") == 1
    remove_domain(archive, "other")
    assert recorded(archive, "other") == 0 and archive.version_in_use("other") is None


def test_a_current_record_answers_without_reading_the_model(archive, monkeypatch):
    publish(archive, MODEL)
    monkeypatch.setattr(Publication, "decode", fail)
    assert archive.version_in_use("d") == 1


@pytest.mark.parametrize("catch_up", ["register", "rebuild"])
@pytest.mark.parametrize(
    ("owner", "step", "version"),
    [(DirectoryTransport, "publish", 1), (Transaction, "set_model_in_use", 2)],
)
def test_after_a_crash_the_answer_is_what_ranks_load(
    archive, monkeypatch, owner, step, version, catch_up
):
    publish(archive, MODEL)
    second = archive.add_model("d", MODEL, {})
    with monkeypatch.context() as patch, pytest.raises(OSError, match="dies here"):
        patch.setattr(owner, step, fail)
        archive.publish("d", second)
    assert recorded(archive) == 1
    assert archive.version_in_use("d") == archive.model_in_use("d").card.version == version
    if catch_up == "register":
        archive.register(Origin("d", MODEL.schema))
    else:
        rebuild(archive.root)
    assert recorded(archive) == version


@pytest.mark.parametrize("withdrawn", [False, True])
@pytest.mark.parametrize("fate", ["kept", "deleted", "damaged", "restored"])
def test_the_record_survives_a_rebuild(archive, fate, withdrawn):
    catalog = archive.root / "catalog.sqlite"
    first, _ = publish(archive, MODEL), publish(archive, MODEL)
    shutil.copy(catalog, "backup")
    archive.publish("d", None if withdrawn else first)
    if fate == "deleted":
        catalog.unlink()
        assert recorded(StoreWriter(archive.root)) == (0 if withdrawn else 1)
    elif fate == "damaged":
        catalog.write_bytes(b"junk" * 1000)
    elif fate == "restored":
        shutil.copy("backup", catalog)
        assert archive.version_in_use("d") == (None if withdrawn else 1)
    rebuild(archive.root)
    assert recorded(StoreWriter(archive.root)) == (0 if withdrawn else 1)


def test_the_record_outlasts_a_damaged_publication(archive):
    publish(archive, MODEL)
    next(archive.root.glob("exchange/published/*/*")).write_bytes(b"damaged")
    assert archive.version_in_use("d") == 1 and archive.model_in_use("d") is None
