import os
import signal
import subprocess
import uuid
from contextlib import ExitStack, chdir, closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import clusters
import hosts
import servers
from support import wait_for

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, which the tests' children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The tests import torch before the trainer can set this, and run in more processes than cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("AMS_", "SLURM_", "FLUX_", "PMI", "OMPI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("UCX_TLS", "self,sm")  # MPI then opens no port
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """The path of a store that ranks in this process and its children write to."""
    path = tmp_path / "store"
    monkeypatch.setenv("AMS_STORE", str(path))
    return path


@pytest.fixture
def store_writer(store):
    from ams.store.writer import StoreWriter

    return StoreWriter(store)


@pytest.fixture(scope="session")
def rabbit(tmp_path_factory):
    server = servers.Rabbit(tmp_path_factory.mktemp("rabbit"))
    yield server
    server.stop()


@pytest.fixture
def broker(rabbit, monkeypatch):
    """The session's broker, with a new namespace for this process and its children."""
    if not rabbit.running:
        rabbit.revive()
    rabbit.namespace = uuid.uuid4().hex
    rabbit.queue = f"ams.{rabbit.namespace}.data"
    monkeypatch.setenv("AMS_BROKER", rabbit.url)
    monkeypatch.setenv("AMS_NAMESPACE", rabbit.namespace)
    return rabbit


@pytest.fixture
def cable(broker):
    with closing(servers.Cable(broker.address)) as made:
        yield made


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres() as url:
        yield url


@pytest.fixture(scope="session")
def slurm_cluster():
    with clusters.slurm() as variables:
        yield variables


@pytest.fixture(scope="module")
def two_host_cluster(tmp_path_factory):
    lasting = tmp_path_factory.getbasetemp()  # a working directory for the daemons
    with chdir(lasting), hosts.two_hosts() as both, clusters.slurm_on(both) as variables:
        yield both, variables


@pytest.fixture
def nodes(two_host_cluster, monkeypatch):
    """Two hosts under one Slurm, whose commands work on either of them."""
    both, variables = two_host_cluster
    monkeypatch.setenv("SLURM_CONF", variables["SLURM_CONF"])
    yield both
    both[1].set_link("up")
    both[0].run("scancel", "--partition=all")
    wait_for(lambda: not both[0].run("squeue", "-h").stdout)
    for log in (*Path().glob("log"), *Path("ams-store/logs").glob("*")):
        print(f"--- {log}\n{log.read_text()[-2000:]}")  # which pytest shows if the test has failed


@pytest.fixture(scope="session")
def flux_instance():
    with clusters.flux() as variables:
        yield variables


@pytest.fixture
def enter(request, monkeypatch):
    """Puts the test in `local`, `flux`, `slurm` (an allocation) or `sbatch` (outside one)."""

    def export(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    def go(where):
        if where == "local":
            monkeypatch.setenv("AMS_MPIEXEC", servers.mpiexec(1)[0])
        else:
            export(request.getfixturevalue("flux_instance" if where == "flux" else "slurm_cluster"))
        if where == "slurm":
            export(stack.enter_context(clusters.slurm_allocation("--ntasks=4", "--time=30")))
        return "slurm" if where == "sbatch" else where

    with ExitStack() as stack:
        yield go


@pytest.fixture
def spawn():
    """Starts processes, and kills those that are left when the test ends."""
    with ExitStack() as stack:

        def start(command, **options):
            process = stack.enter_context(subprocess.Popen(command, text=True, **options))
            stack.callback(process.kill)
            return process

        yield start


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log text that is not Unicode, which a worker could not send to pytest."""
    report = yield
    report.sections = [
        (name, text.encode(errors="replace").decode()) for name, text in report.sections
    ]
    return report
