"""`ams broker`, TLS, and `ams run --broker private`."""

import fcntl
import json
import re
import resource
import socket
import subprocess
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
import pytest

import ams
from ams.rabbit.address import Address
from ams.rabbit.publisher import Publisher
from ams.rabbit.topology import DATA, Topology
from ams.transport.frame import MAX_FRAME_BYTES
from ams_deploy.broker.local_data import move_back, move_to_node
from ams_deploy.broker.private import PrivateBroker
from ams_deploy.broker.setup import CONFIG_FILE, BrokerOptions, prepare
from ams_deploy.broker.slots import BrokerSlot
from ams_deploy.run_broker import RunBroker
from servers import listening, need_rabbitmq
from support import AMS, ams_command, message_of, numbered, run, script, wait_for

MOST_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
PROGRAM = """
    import logging, sys, numpy as np, ams
    logging.basicConfig(level=logging.DEBUG)
    f = ams.surrogate("d", rtol=0.1)(abs)
    f(np.ones(5))
    print("called", flush=True)
    sys.stdin.read()
    f(np.ones(5))
"""


def alive(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """A broker with TLS that takes messages beyond the limit of a frame."""
    need_rabbitmq()
    folder = tmp_path_factory.mktemp("tls") / "my broker"
    (folder.parent / "more.conf").write_text("max_message_size = 100000000\n")
    words = ["--dir", folder, "--tls", "--config", folder.parent / "more.conf"]
    few_files = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (512, MOST_FILES))
    credentials = run([*AMS, "broker", "start", *words], preexec_fn=few_files).stdout.strip()
    processes = PrivateBroker(folder).processes().values()
    yield Path(credentials)
    assert "stopped" in ams_command("broker", "stop", "--dir", folder).stdout
    assert not alive(processes)


def test_it_is_private(secure):
    assert secure.stat().st_mode & 0o777 == 0o600 and secure.parent.stat().st_mode & 0o777 == 0o700
    password = Address.of(str(secure)).password
    for process in PrivateBroker(secure.parent).processes().values():
        assert listening(process) <= {"127.0.0.1", "::1"} and listening(process)
        assert password not in str(process.cmdline())
    logs = [secure.parent / "server.log", *secure.parent.glob("logs/*.log")]
    assert len(password) > 30 and not any(password in path.read_text() for path in logs)
    assert "is running" in ams_command("broker", "start", "--dir", secure.parent, code=1).stderr


def test_it_may_open_more_files_than_the_shell_that_started_it(secure):
    server = PrivateBroker(secure.parent).processes()["server"]
    assert server.rlimit(resource.RLIMIT_NOFILE)[0] == min(MOST_FILES, 1 << 17)


def test_rows_travel_over_tls_and_no_log_has_the_password(secure, store, monkeypatch):
    monkeypatch.setenv("AMS_BROKER", str(secure))
    assert "amqps://ams@127.0.0.1" in ams_command("broker", "check").stdout
    errors = run(script(PROGRAM), input="").stderr
    assert "DEBUG" in errors and Address.of(str(secure)).password not in errors
    assert "staged 10 rows" in ams_command("stage", "--until-idle").stdout


def test_the_certificate_and_the_host_name_are_verified(secure):
    address = Address.of(str(secure))
    other_name = {"url": replace(address, host="localhost").secret_url()}
    Path("other.json").write_text(
        json.dumps(other_name | {"certificate": str(address.certificate)})
    )
    for broker, cause in ((address.secret_url(), "self"), ("other.json", "Hostname mismatch")):
        (line,) = ams_command("broker", "check", "--broker", broker, code=1).stderr.splitlines()
        assert "certificate that cannot be trusted" in line and cause in line
    ams_command("broker", "check", "--broker", f"{address.secret_url()}?verify=verify_none")
    ams_command("broker", "check", "--broker", replace(address, tls=False).secret_url(), code=1)


def test_an_oversized_message_is_quarantined_whole(secure, store):
    publisher = Publisher(Address.of(str(secure)), Topology("large"))
    publisher.put(DATA, bytes(5 * MAX_FRAME_BYTES))
    publisher.put(DATA, message_of(numbered(0, 3)).encode())
    assert publisher.flush(60)
    publisher.close()
    done = ams_command("stage", "--broker", secure, "--namespace", "large", "--until-idle")
    assert "staged 3 rows in 1 shards; 1 quarantined" in done.stdout
    (kept,) = store.glob("quarantine/*.frame")
    assert kept.stat().st_size == 5 * MAX_FRAME_BYTES


def test_a_run_starts_restarts_and_stops_its_own_broker(store, spawn):
    need_rabbitmq()
    command = [*AMS, "run", "--broker", "private", "--", *script(PROGRAM)]
    with Path("errors").open("w") as errors:
        launcher = spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)
    assert launcher.stdout.readline() == "called\n"
    wait_for(lambda: ams.Store(store).entries())
    broker = PrivateBroker(store / "broker")
    first = broker.processes()["server"]
    first.kill()
    wait_for(lambda: broker.processes().get("server", first) != first)
    started = psutil.Process(launcher.pid).children(recursive=True)
    launcher.communicate()
    assert launcher.returncode == 0 and "starting it again" in Path("errors").read_text()
    assert len(ams.Store(store).read("d")[0]) == 10 and not alive(started)


def test_a_broker_that_cannot_start_says_why_and_leaves_nothing_running():
    need_rabbitmq()
    Path("bad.conf").write_text("max_mesage_size = 1\n")
    (line,) = ams_command("broker", "start", "--config", "bad.conf", code=1).stderr.splitlines()
    assert "did not start" in line and "max_mesage_size" in line
    assert not PrivateBroker(Path("ams-broker")).processes()


def test_it_has_a_memory_limit_unless_the_user_sets_one(secure, tmp_path):
    limit = re.search(r"watermark.absolute = (\d+)", (secure.parent / CONFIG_FILE).read_text())
    assert 0 < int(limit[1]) <= 2 << 30
    Path("mine.conf").write_text("vm_memory_high_watermark.relative = 0.6\n")
    prepare(tmp_path / "other", BrokerOptions(config=Path("mine.conf")))
    assert "absolute" not in (tmp_path / "other" / CONFIG_FILE).read_text()


def test_a_data_folder_of_another_version_is_explained():
    """RabbitMQ 3 knows its data by the first file that is changed here, and 4 by the second."""
    need_rabbitmq()
    broker = PrivateBroker(Path("ams-broker"))
    broker.start(BrokerOptions())
    broker.stop()
    Path("ams-broker/queues/ams@localhost/schema_version").write_text("[of_a_later_version].\n")
    Path("ams-broker/queues/ams@localhost-feature_flags").write_text("[].\n")
    (line,) = ams_command("broker", "start", code=1).stderr.splitlines()
    assert re.search("queues is from another version.*--until-idle.*delete", line), line


def test_several_hosts_are_not_served_from_loopback(store, monkeypatch):
    need_rabbitmq()
    monkeypatch.setattr(socket, "gethostname", lambda: "localhost")
    with pytest.raises(ams.AMSError, match=r"localhost resolves to loopback.*--host ADDRESS"):
        RunBroker("private", store, print, spans=True)
    assert not store.exists()


def test_on_a_shared_file_system_the_queues_are_on_the_node_and_come_back(store, monkeypatch):
    need_rabbitmq()
    monkeypatch.setattr("ams_deploy.run_broker.kind_of", lambda _: "nfs4")
    store.mkdir()
    queues, places = store / "broker" / "queues", []
    for rows in (numbered(0, 3), None):
        broker = RunBroker("private", store, print, spans=False)
        try:
            places.append(queues.resolve())
            if rows:
                with closing(Publisher(Address.of(broker.location), Topology("n"))) as publisher:
                    publisher.put(DATA, message_of(rows).encode())
                    assert publisher.flush(60)
            else:
                words = ["--broker", broker.location, "--namespace", "n", "--until-idle"]
                assert "staged 3 rows" in ams_command("stage", *words).stdout
        finally:
            broker.stop()
        assert not queues.is_symlink() and any(queues.iterdir())
    assert not any(place.is_relative_to(store) or place.exists() for place in places)


def test_runs_on_one_store_get_their_own_folders_and_leave_stranded_rows_alone(store, monkeypatch):
    store.mkdir()
    said = []
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(socket, "gethostname", lambda: "node7")
        elsewhere.setattr(fcntl, "flock", lambda *_: None)  # as if locks were local to a host
        far = BrokerSlot(store, said.append)
        move_to_node(far.folder)
    slots = [BrokerSlot(store, said.append) for _ in range(2)]
    assert [slot.folder.name for slot in (far, *slots)] == ["broker", "broker-2", "broker-3"]
    for slot in (far, *slots):
        slot.release()
    assert not said
    with ExitStack() as stack:
        stack.callback(move_back, far.folder)
        stack.callback((late := BrokerSlot(store, said.append)).release)
        assert late.folder.name == "broker-2" and "left rows in its broker on node7" in said[0]
