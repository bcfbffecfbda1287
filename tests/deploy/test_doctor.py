"""`ams doctor`."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from ams.model.backend import KERNELS
from ams_deploy.doctor.contents import check_contents
from ams_deploy.doctor.environment import check_broker, check_scheduler, check_settings
from ams_deploy.doctor.installation import (
    are_incompatible,
    check_c_library,
    check_kernel,
    check_mpi,
)
from ams_deploy.doctor.storage import check_file_system, check_store
from ams_orchestrator.schedulers.target import SchedulerKind
from compilers import need
from servers import mpiexec
from support import ams_command, commit, linear_model, numbered, publish


def said(findings):
    return "\n".join(f"{each.level}: {each.text} | {each.fix}" for each in findings)


def test_a_sound_installation_passes_and_nothing_is_left(monkeypatch):
    need("cc")
    monkeypatch.setenv("AMS_MPIEXEC", mpiexec(1)[0])
    lines = ams_command("doctor", "--store", "new/store").stdout.splitlines()
    topics = [re.match(r"ok +(C library|\w+)", line)[1] for line in lines if line.startswith("ok")]
    assert topics == ["settings", "kernel", "store", "broker", "scheduler", "MPI", "C library"]
    assert KERNELS[0] in lines[1] and "mpi4py has MPICH" in lines[-2]
    assert not list(Path().iterdir())


def test_every_check_runs_after_an_error_and_each_says_how_to_mend(monkeypatch):
    Path("file").touch()
    wrong = {"AMS_MODE": "lern", "AMS_KERNEL": "sse", "AMS_BROKER": "file", "AMS_STORE": "file/s"}
    wrong |= {"AMS_PYTHON": "/no/python", "MPI4PY_LIBMPI": "/no/libmpi.so"}
    for name, value in wrong.items():
        monkeypatch.setenv(name, value)
    text = ams_command("doctor", code=1).stdout
    for pattern in (
        r"error +settings +AMS_MODE is 'lern'.*\n +to mend: correct",
        r"error +kernel +AMS_KERNEL is 'sse'.*\n +to mend: unset AMS_KERNEL",
        r"error +store .*file: Not a directory\n +to mend: .*--store",
        r"error +broker .*not JSON.*\n +to mend: correct --broker",
        r"warning +MPI +mpi4py does not load: .*MPI library\n +to mend: load",
        r"warning +C library .*/no/python.*\n +to mend: unset AMS_PYTHON",
    ):
        assert re.search(pattern, text), text


def test_settings_that_work_but_cost_are_warnings(monkeypatch):
    monkeypatch.setenv("AMS_KERNEL", "numpy")
    monkeypatch.setenv("AMS_MODE", "off")
    monkeypatch.setenv("CC", "no-such-cc")
    monkeypatch.setenv("AMS_MPIEXEC", "no-such-launcher")
    assert said(check_kernel()) == f"warning: numpy, but {KERNELS[0]} is faster | unset AMS_KERNEL"
    assert said(check_settings()).startswith("warning: the mode is off")
    assert re.match("warning: .* no no-such-cc .* in CC", said(check_c_library()))
    assert re.match("warning: .*no-such-launcher, which is not found", said(check_mpi()))


def test_a_store_that_has_lost_files(store_writer):
    entry, catalog = commit(store_writer, numbered(0, 5)), store_writer.root / "catalog.sqlite"
    assert "ok: the catalog opens; files listed and present: 1" in said(
        check_store(store_writer.root)
    )
    entry.path.rename(entry.path.with_name("moved.h5"))
    assert f"error: 1 of the catalog's files are missing, such as {entry.path}" in said(
        check_store(store_writer.root)
    )
    catalog.write_bytes(b"x" * 5000)
    assert re.search(
        "error: .*not a database; `ams store rebuild`", said(check_store(store_writer.root))
    )
    catalog.unlink()
    assert "warning: it has shards, but no catalog" in said(check_store(store_writer.root))
    assert not catalog.exists()


@pytest.mark.parametrize(
    ("kind", "locks", "sqlite", "pattern"),
    [
        ("ext4", True, True, ""),
        ("lustre", True, False, ""),
        ("nfs4", True, True, "warning: .*one host.*PostgreSQL.*"),
        ("lustre", False, True, "error: .*no file locks.*-o flock.*"),
        ("lustre", False, False, "warning: .*no file locks.*"),
        ("tmpfs", True, True, "warning: .*memory.*--store"),
    ],
)
def test_file_systems(kind, locks, sqlite, pattern):
    assert re.fullmatch(pattern, said(check_file_system(kind, locks=locks, sqlite=sqlite)))


def test_launchers_of_another_mpi():
    hydra, open_mpi = "HYDRA build details:", "mpiexec (OpenRTE) 4.1.4"
    assert are_incompatible("Open MPI v4.1.4", hydra) and are_incompatible("MPICH 5.0", open_mpi)
    assert not are_incompatible("Open MPI v4.1.4", open_mpi) and not are_incompatible(
        "MPICH 5.0", hydra
    )


def test_brokers(broker, cable):
    wrong = replace(broker.address, password="wr0ng").secret_url()
    texts = [said(check_broker(url)) for url in (broker.url, wrong, cable.url, "private")]
    assert re.match("ok: .* takes the login", texts[0])
    assert re.match(r"error: .*refused the user name or password \| correct", texts[1])
    assert re.match("error: no connection .*`ams broker start`", texts[2])
    assert re.match("ok: .*rabbitmq-server", texts[3])
    assert not any(secret in str(texts) for secret in ("wr0ng", broker.address.password))


def test_slurm(enter, monkeypatch):
    enter("slurm")
    text = said(check_scheduler(None))
    assert re.match(r"ok: slurm; nodes: 1, cores: 4; \d+ min left", text)
    assert "--mpi=pmix for Open MPI, or --mpi=pmi2 for MPICH" in text
    monkeypatch.delenv("SLURM_JOB_ID")
    assert "jobs wait in its queue" in said(check_scheduler(SchedulerKind.SLURM))
    with monkeypatch.context() as bare:
        bare.setenv("PATH", "/nowhere")
        text = said(check_scheduler(SchedulerKind.SLURM))
    assert re.match("error: .*not on the PATH.*--scheduler local", text)


@pytest.mark.parametrize("kind", ["candidates", "models", "exchange/published"])
@pytest.mark.parametrize("damage", ["cut short", "overwritten"])
def test_a_store_with_a_damaged_file(store_writer, kind, damage):
    commit(store_writer, numbered(0, 5000))
    publish(store_writer, linear_model([[1, 1]]))
    assert "error" not in said(check_contents(store_writer.root))
    (path,) = store_writer.root.glob(f"{kind}/*/*")
    data = path.read_bytes()
    half = len(data) // 2
    path.write_bytes(data[:half] + (b"\xff" * 8 + data[half + 8 :]) * (damage == "overwritten"))
    named = "d: the publication is damaged" if "published" in kind else f"damaged.*{path.name}"
    assert re.search(f"error: .*{named}", said(check_store(store_writer.root)))


def test_a_catalog_that_was_emptied_is_left_as_it_is(store_writer):
    commit(store_writer, numbered(0, 5))
    (store_writer.root / "catalog.sqlite").write_bytes(b"")
    for _ in range(2):
        assert re.search(
            "1 files are not in the catalog.*rebuild", said(check_store(store_writer.root))
        )
