"""`ams store export --format native`, and Python ranks under `AMS_MODELS`."""

from pathlib import Path

import numpy as np
import pytest

import ams
from support import ams_command, dear, linear_model, publish

EXPORT = ["store", "export", "--format", "native", "-o"]
X = np.column_stack([np.zeros(4000), np.arange(1.0, 4001)])


@pytest.fixture
def shipped(store_writer, monkeypatch):
    publish(store_writer, linear_model([[0, 2]]), "état 1")
    publish(store_writer, linear_model([[0, 3]]), "triple")
    ams_command(*EXPORT, "my models")
    monkeypatch.delenv("AMS_STORE")
    monkeypatch.setenv("AMS_MODELS", "my models")


def routine(domain, factor, **options):
    return ams.surrogate(domain, **options)(lambda x: dear(x, factor * x[:, 1]))


@pytest.mark.parametrize("options", [{"rtol": 1e-3}, {"rtol": 1e-2}, {}])
def test_each_domain_gets_its_own_model_from_the_first_call(shipped, options):
    for domain, factor in (("état 1", 2), ("triple", 3)):
        wrapped = routine(domain, factor, **options)
        np.testing.assert_array_equal(wrapped(X), factor * X[:, 1])
        stats = wrapped.stats()
        assert stats.surrogate_rows > 2000 and stats.audits > 50 and not stats.no_model


@pytest.mark.parametrize(
    "domain, rtol, columns, words",
    [
        ("other", 1e-3, 2, "no usable model for this domain"),
        ("triple", 1e-4, 2, "calibrated for a looser tolerance"),
        ("triple", 1e-3, 4, "made for other fields"),
    ],
)
def test_a_model_that_does_not_fit_is_named_and_the_physics_answers(
    shipped, caplog, domain, rtol, columns, words
):
    wrapped = routine(domain, 3, rtol=rtol)
    np.testing.assert_array_equal(wrapped(np.tile(X, columns // 2)), 3 * X[:, 1])
    assert wrapped.stats().surrogate_rows == 0 and words in caplog.text


def test_a_file_that_was_cut_short_is_named(shipped, caplog):
    (file,) = Path("my models").glob("triple*")
    file.write_bytes(file.read_bytes()[:-9])
    wrapped = routine("triple", 3, rtol=1e-3)
    wrapped(X)
    assert wrapped.stats().surrogate_rows == 0 and "damaged" in caplog.text


def test_a_model_that_the_run_learns_replaces_the_shipped_one(shipped, store_writer, monkeypatch):
    monkeypatch.setenv("AMS_STORE", str(store_writer.root))
    publish(store_writer, linear_model([[0, 4]]), "triple")
    with ams.Executor("triple", 1e-3) as executor:
        executor.execute(lambda a, _, b: np.multiply(a[0][:, 1], 4, b[0]), [X], [], [X[:, 0] + 1])
        assert executor.stats().models == [2]


def test_one_domain_or_version_and_what_cannot_be_shipped(store_writer):
    assert "no model is in use" in ams_command(*EXPORT, "out", code=1).stderr
    for name in "aab":
        publish(store_writer, linear_model([[0, 2]]), name)
    store_writer.publish("b", None)
    assert "b has no model" in ams_command(*EXPORT, "out").stderr
    assert "model 1 of a" in ams_command(*EXPORT, "out", "--domain", "a", "--version", 1).stdout
    (file,) = Path("out").iterdir()
    assert "needs --domain" in ams_command(*EXPORT, "out", "--version", 1, code=1).stderr
    assert "is a file" in ams_command(*EXPORT, file, code=1).stderr
    assert "torchscript" in ams_command(*EXPORT, "out", "--threshold", 1, code=1).stderr
