"""AMS_OBJECTS, the ranks' files, and their credentials."""

import ssl
import uuid
from pathlib import Path

import h5py
import numpy as np
import pytest

import ams
from ams.compat.api import AMSConfigureFSDatabase, AMSDBType, AMSGetDatabaseName
from ams.rabbit.address import Address
from ams_deploy.broker.setup import BrokerOptions, prepare
from llnl import assert_stored, credentials, in_process, write_json
from support import Recorder, ams_command, drain, linear_model, publish, run, save, script

X = np.array([[0.25], [1], [0.125], [3]])


@pytest.fixture(autouse=True)
def finalized():
    yield
    ams.AMSFinalize()


@pytest.fixture
def start(monkeypatch):
    def init(model, db=None, domains=("d",)):
        objects = {
            "db": db,
            "ml_models": {"m": model},
            "domain_models": dict.fromkeys(domains, "m"),
        }
        monkeypatch.setenv("AMS_OBJECTS", write_json("objects.json", objects))
        ams.AMSInit()

    return init


def given():
    return {"model_path": str(save(linear_model([[2]], 100))), "threshold": 0.5}


def call(domain="d", rank=0):
    executor = ams.AMSCreateExecutor(ams.AMSQueryModel(domain), rank, 8)
    y = np.empty((4, 1))
    ams.AMSExecute(executor, Recorder(lambda x: 2 * x), [X], [], [y])
    return executor, y[:, 0].tolist()


def test_two_domains_share_a_model_and_each_rank_has_a_file(start, store):
    start(given() | {"store": True}, {"dbType": "hdf5", "fs_path": "."}, ("d", "é"))
    for domain in ("d", "é", "d"):
        executor, answers = call(domain, 3)
        assert answers == [100.5, 2, 100.25, 6]
    assert AMSGetDatabaseName(executor) == str(Path("d_3.h5").absolute())
    with h5py.File("d_3.h5") as file:
        assert file["domain_name"][:].tobytes() == b"d" and file["input_data"].dtype == np.float32
        assert file["output_data"][:].tolist() == [[2], [6], [2], [6]]
        assert (file["input_data"].maxshape, file["input_data"].chunks) == ((None, 1), (1024, 1))
    ams.AMSFinalize()
    drain(store)
    in_process("import", "--store", "other", "é_3.h5")
    for place in (store, "other"):
        assert_stored(place, "é", X[1::2], 2 * X[1::2])


@pytest.mark.parametrize(
    ("kind", "debug", "name"),
    [("hdf5", False, "old_0.h5"), ("hdf5", True, "old_0.debug.h5"), ("CSV", False, "old_0.csv")],
)
def test_the_files_of_2024(start, kind, debug, name):
    model = {"uq_type": "deltaUQ", "uq_aggregate": "max", "db_label": "old", "debug_db": debug}
    start(given() | model, {"dbType": kind, "fs_path": "."})
    for _ in range(2):
        assert Path(AMSGetDatabaseName(call()[0])).name == name
    in_process("import", "--domain", "d", name)
    assert_stored("ams-store", "d", X[[1, 3, 1, 3]], 2 * X[[1, 3, 1, 3]])
    if debug:
        with h5py.File(name) as file:
            assert file["predicate"][:4].tolist() == [1, 0, 1, 0] and file["output_0"][0] == 100.5


@pytest.mark.parametrize("model", [{"store": False}, {"db_label": ""}])
def test_a_domain_that_is_not_stored(start, model):
    start(model, {"dbType": "hdf5", "fs_path": "."})
    assert AMSGetDatabaseName(call()[0]) == "" and not list(Path().glob("*.h5"))


def test_rows_reach_the_file_at_exit():
    program = """
        import sys, numpy as np, ams
        from ams.compat.api import AMSConfigureFSDatabase
        ams.AMSInit()
        executor = ams.AMSCreateExecutor(ams.AMSRegisterAbstractModel("d"))
        assert "h5py" not in sys.modules
        AMSConfigureFSDatabase(1, ".")
        executor = ams.AMSCreateExecutor(ams.AMSQueryModel("d"))
        ams.AMSExecute(executor, lambda a, b, c: b[0].fill(5), [np.ones(2)], [np.zeros(2)], [])
    """
    run(script(program))
    with h5py.File("d_0.h5") as file:
        assert [file[name][0].tolist() for name in ("input_data", "output_data")] == [[1, 0], [5]]


def test_a_file_with_other_columns_is_left_alone_and_the_simulation_goes_on(start, caplog):
    with h5py.File("d_0.h5", "w") as file:
        file["input_data"], file["output_data"] = np.ones((1, 5)), np.ones((1, 1))
    start({})
    AMSConfigureFSDatabase(AMSDBType.AMS_HDF5, ".")
    executor, answers = call()
    with h5py.File(AMSGetDatabaseName(executor)) as file:
        assert answers == [0.5, 2, 0.25, 6] and len(file["output_data"]) == 1
    assert "it holds other columns" in caplog.text
    for kind, path, problem in [(1, "none", "does not exist"), (2, ".", "set AMS_BROKER")]:
        with pytest.raises(ams.AMSError, match=problem):
            AMSConfigureFSDatabase(kind, path)


def test_a_published_model_is_used_only_with_a_tolerance(start, store_writer):
    publish(store_writer, linear_model([[2]]))
    start({"threshold": 1e30, "model_path": ""})
    executor = call()[0]
    ams.AMSRegisterAbstractModel("d", rtol=1e-3)
    versions = [ams.compat.api.runner_of(each).stats().models for each in (executor, call()[0])]
    assert versions == [[], [1]]


@pytest.mark.parametrize(
    ("model", "db", "problem"),
    [
        ({}, {"dbType": "hfd5"}, "db.dbType is 'hfd5', but must be .*did you mean 'hdf5'"),
        ({}, {"dbtype": "hdf5"}, "db.dbType is missing; is 'dbtype' meant"),
        ({}, {"dbType": "hdf5", "fs_path": "none"}, "none does not exist"),
        ({}, {"dbType": "rmq", "rmq_config": {}}, "'service-host' is missing"),
        ({"model_path": "objects.json"}, None, "ml_models.m.threshold is missing"),
        ({"model_path": "none.pt", "threshold": 1}, None, "none.pt does not exist"),
        ({"model_path": "x", "threshold": "1"}, None, "must be a number, but is a string"),
        ({"uq_type": "delta"}, None, "did you mean 'deltaUQ'"),
        ({"db_label": "../x"}, None, "db_label is like a domain's name"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(start, model, db, problem):
    with pytest.raises(ams.AMSError, match=f"objects.json: .*{problem}"):
        start(model, db)


def test_rows_go_to_the_stager_of_the_queue_that_is_named(start, broker, monkeypatch):
    monkeypatch.delenv("AMS_BROKER")
    queue = f"a queue/{uuid.uuid4().hex}"
    start({}, {"dbType": "rmq", "rmq_config": credentials(broker.address, queue_physics=queue)})
    assert AMSGetDatabaseName(call()[0]) == ""
    ams.AMSFinalize()
    ams_command("stage", "--broker", broker.url, "--queue", queue, "--until-idle")
    assert_stored("ams-store", "d", X, 2 * X)


def test_their_credentials_check_the_chain_but_not_the_name(tmp_path):
    prepare(tmp_path / "etc", BrokerOptions(tls=True))
    plain = Address("::1", 5, "me@x", "s3/c#ret", "/")
    keys = {key.replace("-", "_"): value for key, value in credentials(plain, cert="").items()}
    assert Address.of(write_json("plain.json", keys)) == plain
    secure = write_json("etc/tls.json", credentials(plain, cert="certificate.pem"))
    context = Address.of(secure).parameters().ssl_options.context
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, False)
    assert context.cert_store_stats()["x509"] == 1
    with pytest.raises(ams.AMSError, match=r"bad\.json: 'service-port' must be a port's number"):
        Address.of(write_json("bad.json", keys | {"service_port": "amqp"}))
