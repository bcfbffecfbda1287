import numpy as np
import pytest

import ams
from support import Recorder, drain, linear_model, save


@pytest.fixture(autouse=True)
def library():
    assert ams.AMSInit() == 0
    yield
    assert ams.AMSFinalize() == 0


def test_a_model_with_a_threshold():
    model = ams.AMSRegisterAbstractModel("d", 0.5, save(linear_model([[2]], 100)))
    assert ams.AMSQueryModel("d") == ams.AMSRegisterAbstractModel("d", 9.0, "") == model
    assert ams.AMSQueryModel("other") == -1
    y = np.empty(2)
    executor = ams.AMSCreateExecutor(model, 0, 1)
    ams.AMSExecute(executor, Recorder(lambda x: 2 * x), [np.array([0.25, 1])], [], [y])
    assert y.tolist() == [100.5, 2]


def test_finalize_delivers_the_rows_of_domains_that_store_them(store):
    for name, keep in (("kept", True), ("not kept", False)):
        model = ams.AMSRegisterAbstractModel(name, store_data=keep, rtol=1e-3, atol=1, risk=0.1)
        ams.AMSExecute(ams.AMSCreateExecutor(model), Recorder(abs), [-np.ones(4)], [], [np.ones(4)])
    ams.AMSFinalize()
    drain(store)
    assert [len(ams.Store(store).read(name)[0]) for name in ("kept", "not kept")] == [4, 0]


def test_bad_handles():
    model = ams.AMSRegisterAbstractModel("d", rtol=1e-3)
    executor = ams.AMSCreateExecutor(model)
    ams.AMSDestroyExecutor(executor)
    assert ams.AMSCreateExecutor(model) != executor
    with pytest.raises(ams.AMSError, match="not a live executor"):
        ams.AMSExecute(executor, print, [np.ones(1)], [], [np.ones(1)])
    with pytest.raises(ams.AMSError, match="-1 is not a model"):
        ams.AMSCreateExecutor(-1)
    with pytest.raises(ams.AMSError, match="process_id must be from 0 to 1, but got 2"):
        ams.AMSCreateExecutor(model, 2, 2)
    ams.AMSFinalize()
    with pytest.raises(ams.AMSError, match="call AMSInit first"):
        ams.AMSQueryModel("d")
