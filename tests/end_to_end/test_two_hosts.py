"""The loop across two hosts, with Open MPI, RabbitMQ and PostgreSQL."""

import json
import os
import shlex
import shutil
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import servers
from ams.rabbit.address import Address
from clusters import Batch
from support import AMS, script, wait_for

# Each rank keeps its own record of the rows that the physics got, until the file `stop-NAME` comes.
SIMULATION = """
    import json, os, pathlib, socket, sys, time, numpy as np, ams
    from mpi4py import MPI

    world, name = MPI.COMM_WORLD, sys.argv[1] + os.environ.get("SLURM_ARRAY_TASK_ID", "")
    record = open(f"physics-{name}-{world.rank}", "ab", buffering=0)

    def physics(x):
        time.sleep(1e-4 * len(x))  # the cost of the physics
        record.write(x.tobytes())
        return 2 + np.sin(x)

    routines = {}
    while not pathlib.Path(f"stop-{name}").exists():
        for domain in pathlib.Path("domains").read_text().split():
            if domain not in routines:
                routines[domain] = ams.surrogate(domain, rtol=1e-3)(physics)
            routines[domain](np.random.random(300))
            if routines[domain].stats().surrogate_rows:
                pathlib.Path(f"learned-{domain}-{name}-{world.rank}").touch()
        time.sleep(0.02)  # the rest of a time step
    hosts = world.allgather(socket.gethostname())
    pathlib.Path(f"world-{name}-{world.rank}.json").write_text(json.dumps(hosts))
"""
READ_STORE = """
    import numpy as np, ams
    store = ams.Store("ams-store")
    inputs = [store.read(name)[0][:, 0] for name in open("domains").read().split()]
    np.concatenate(inputs).tofile("stored")
"""
FLUX = ["srun", "--mpi=pmi2", "--ntasks-per-node=1", "--cpu-bind=none", "flux", "start"]


@pytest.fixture
def site(nodes, monkeypatch):
    """The hosts, with Open MPI, and a store whose catalog is in PostgreSQL on the first."""
    servers.need_rabbitmq()
    for name, value in servers.open_mpi().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(Path(os.environ["SLURM_CONF"]).parent), prepend=":")
    monkeypatch.setenv("FLUX_SSH", "/bin/false")  # as at sites that bar ssh between nodes
    monkeypatch.setenv("FLUX_IPADDR_INTERFACE", "eth0")
    Path("domains").write_text("d")
    with servers.postgres(nodes[0]) as url:
        nodes[0].run(*AMS, "store", "rebuild", "--catalog", url)
        yield nodes


def need_flux():
    if not shutil.which("flux"):
        pytest.skip("flux is not on the PATH, and no package has it")


def submit(host, job, broker, *options, inside=(), then="true", array=0):
    """Starts `ams deploy` as a batch job on whole nodes."""
    job = {"name": "sim", "command": [*script(SIMULATION), "a"]} | job
    domains = {name: {"rtol": 1e-3} for name in "de"}
    Path("flow.json").write_text(json.dumps({"broker": broker, "domains": domains, "jobs": [job]}))
    line = shlex.join(
        [*inside, "sh", "-c", f"{shlex.join([*AMS, 'deploy', 'flow.json'])} && {then}"]
    )
    return Batch(host, line, "--exclusive", *options, array=array)


def wait_for_files(pattern, count, batch):
    wait_for(lambda: len(list(Path().glob(pattern))) >= count or any(batch.codes()), 180)
    assert not any(batch.codes())


def computed_bytes(ranks):
    return sum(Path(f"physics-a-{rank}").stat().st_size for rank in ranks)


def wait_for_more_rows(ranks):
    before = computed_bytes(ranks)
    wait_for(lambda: computed_bytes(ranks) > before + 800)


def relay_on(host):
    """The relay that serves the host's ranks, and not one that stands by."""
    for process in host.processes():
        with suppress(psutil.Error, OSError):
            words = process.cmdline()
            if words[:1] == [sys.executable] and {"relay", "ams.relay"} & set(words):
                files = [str(each.readlink()) for each in Path(f"/proc/{process.pid}/fd").iterdir()]
                if any(file.endswith("relay.lock") for file in files) and process.num_threads() > 2:
                    return process
    return None


def assert_each_row_is_stored_once(host):
    host.run(*script(READ_STORE))
    computed = np.concatenate([np.fromfile(path) for path in Path().glob("physics-*")])
    assert len(computed) > 1000
    np.testing.assert_array_equal(np.sort(np.fromfile("stored")), np.sort(computed))
    assert not list(Path("ams-store").glob("quarantine/*"))
    assert not list(Path("ams-store").glob("spool/**/*.frame"))


@pytest.mark.parametrize("inside", [[], FLUX], ids=["slurm", "flux"])
def test_a_cut_link_and_a_killed_relay_lose_and_repeat_no_row(site, inside):
    if inside:
        need_flux()
    first, second = site
    with ExitStack() as stack:
        started = first.run(*AMS, "broker", "start", "--host", first.name, "--tls")
        stack.callback(first.run, *AMS, "broker", "stop")
        address = Address.of(started.stdout.strip())
        # With this heartbeat the relay soon notices that the link is dead.
        broker = f"{address.secret_url()}?heartbeat=2&cacertfile={address.certificate}"
        batch = submit(first, {"nodes": 2, "tasks": 4}, broker, "-N2", inside=inside)
        wait_for_files("learned-d-*", 4, batch)
        far = (2, 3)

        second.set_link("down")
        wait_for(lambda: list(Path("ams-store/spool").rglob("*.frame")))
        wait_for_more_rows(far)
        second.set_link("up")
        wait_for(lambda: not list(Path("ams-store/spool").rglob("*.frame")))

        Path("domains.new").write_text("d e")  # a new domain has many rows under way
        Path("domains.new").replace("domains")
        for _ in range(2):
            wait_for_more_rows(far)
            (killed := wait_for(lambda: relay_on(second))).kill()
            wait_for(lambda killed=killed: relay_on(second) not in (None, killed))
        wait_for_files("learned-e-*", 4, batch)
        Path("stop-a").touch()
        assert batch.wait() == 0
    worlds = [json.loads(path.read_text()) for path in Path().glob("world-*.json")]
    assert worlds == [["node1", "node1", "node2", "node2"]] * 4
    assert_each_row_is_stored_once(first)


def test_flux_needs_no_ssh_for_a_partition_on_another_host_and_lists_no_failure(site):
    need_flux()
    then = "flux jobs -ano '{name} {result}' > listed"
    batch = submit(site[0], {"tasks": 2}, "private", "-N2", inside=FLUX, then=then)
    wait_for_files("learned-d-*", 2, batch)
    Path("stop-a").touch()
    assert batch.wait() == 0
    assert json.loads(Path("world-a-0.json").read_text()) == ["node2"] * 2
    assert Path("listed").read_text().split()[1::2] == ["COMPLETED"] * 3


def test_a_private_broker_serves_both_hosts_from_its_nodes_own_disk(site):
    first, second = site
    batch = submit(first, {"tasks": 2}, "private", "-N2")
    wait_for_files("learned-d-*", 2, batch)
    assert list(first.temporary.glob("ams-*/broker-*@node1/ams@localhost"))
    assert "amqps://" in Path("ams-store/broker/credentials.json").read_text()
    Path("stop-a").touch()
    assert batch.wait() == 0
    assert json.loads(Path("world-a-0.json").read_text()) == ["node2"] * 2
    assert Path("ams-store/broker/queues/ams@localhost").is_dir()
    assert not [path for host in site for path in host.temporary.glob("ams-*/broker-*")]
    assert not relay_on(second)
    assert_each_row_is_stored_once(first)


def test_the_tasks_of_an_array_share_a_trainer_and_one_takes_over(site):
    """Each task has a host and a broker of its own."""
    batch = submit(site[0], {}, "private", "-N1", array=2)
    wait_for_files("learned-d-*", 2, batch)
    log = Path("ams-store/logs/orchestrate.log").read_text().splitlines()
    (training,) = {line.split(":")[2] for line in log if "training on" in line}
    (waiting,) = {line.split(":")[2] for line in log if "standing by" in line}
    assert {training, waiting} == {"node1", "node2"}
    task = site[0].run("squeue", "-h", f"--nodelist={training}", "-o%K").stdout.strip()
    Path(f"stop-a{task}").touch()
    wait_for_files("world-*", 1, batch)

    Path("domains.new").write_text("d e")
    Path("domains.new").replace("domains")
    wait_for_files("learned-e-*", 1, batch)
    Path(f"stop-a{1 - int(task)}").touch()
    assert batch.wait() == 0
    assert_each_row_is_stored_once(site[0])
