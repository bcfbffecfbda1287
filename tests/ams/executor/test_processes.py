"""A rank as a process: what it loads, starts, and leaves when it forks or exits."""

import platform

import numpy as np
import pytest

from ams.model.backend import KERNELS
from support import linear_model, publish, run, save, script, stored_rows


def test_a_rank_with_a_model_loads_no_heavy_library_and_starts_one_thread(store_writer):
    publish(store_writer, linear_model([[2]], 1))
    program = """
        import sys, numpy as np, psutil
        threads = psutil.Process().num_threads()
        import ams
        f = ams.surrogate("d", rtol=1e-3)(lambda x: 2 * x + 1)
        for _ in range(3):
            f(np.linspace(0, 1, 100_000))
        heavy = {"torch", "h5py", "sqlalchemy", "pika", "scipy", "pydantic"} & set(sys.modules)
        print(f.stats().surrogate_rows > 0, heavy, psutil.Process().num_threads() - threads)
    """
    assert run(script(program)).stdout == "True set() 1\n"


def test_forked_children_deliver_their_own_rows_once(store_writer):
    program = """
        import multiprocessing, os, sys, numpy as np, ams
        f = ams.surrogate("d", rtol=1e-3)(lambda x: 2 * x)

        def work(start):
            f(np.arange(start, start + 10.0))

        work(0)
        if not (child := os.fork()):
            work(10)
            sys.exit()
        os.waitpid(child, 0)
        worker = multiprocessing.get_context("fork").Process(target=work, args=[20])
        worker.start()
        worker.join()
        work(30)
    """
    run(script(program))
    np.testing.assert_array_equal(
        np.sort(stored_rows(store_writer.root).inputs[:, 0]), np.arange(40)
    )
    with store_writer.catalog.reading() as catalog:
        assert catalog.stats()["d"].rows == 40


@pytest.mark.skipif(platform.machine() != "x86_64", reason="few other processors can trap")
@pytest.mark.parametrize("kernel", KERNELS)
def test_floating_point_traps_may_be_on_and_stay_on(store_writer, monkeypatch, kernel):
    monkeypatch.setenv("AMS_KERNEL", kernel)
    publish(store_writer, linear_model([[1, 1e30]]))
    program = """
        import ctypes, numpy as np, ams
        x = np.zeros((3000, 2))
        x[:4] = [[np.nan, 0], [0, np.inf], [0, 1e30], [1e300, 0]]
        y, libm = np.empty(3000, np.float32), ctypes.CDLL("libm.so.6")
        libm.feenableexcept(1 | 4 | 8)  # invalid, division by zero, overflow
        with ams.Executor("d", rtol=1e-3) as executor:
            for truth in (0, np.inf):
                executor.execute(lambda _, __, outs: outs[0].fill(truth), [x], outs=[y])
        stats = executor.stats()
        print(libm.fegetexcept(), stats.not_finite, stats.surrogate_rows > 0, stats.withdrawn)
    """
    assert run(script(program)).stdout == "13 8 True [1]\n"


def test_nothing_piles_up_over_batch_sizes_model_swaps_and_unclosed_executors(store_writer):
    publish(store_writer, linear_model([[2]], 1))
    program = f"""
        import ctypes, time, numpy as np, ams
        from ams.store.writer import StoreWriter

        class Heap(ctypes.Structure):
            _fields_ = [("before", ctypes.c_size_t * 7), ("used", ctypes.c_size_t),
                        ("after", ctypes.c_size_t * 2)]

        heap = ctypes.CDLL(None).mallinfo2
        heap.restype = Heap
        writer = StoreWriter({str(store_writer.root)!r})
        rng, requests = np.random.default_rng(0), []
        ams.AMSRegisterAllocator("host", "noting", lambda n: requests.append(n) or bytearray(n))
        f = ams.surrogate("d", rtol=1e-3)(lambda x: time.sleep(1e-5 * len(x)) or 2 * x + 1)
        f(np.ones(5000)), f(np.ones(5000))
        warm = len(requests)
        for version in range(2, 12):
            writer.publish("d", writer.add_model("d", writer.model_in_use("d"), {{}}))
            while version not in f.stats().models:
                f(rng.random(rng.integers(1, 5000)))
        print(len(requests) - warm)

        def heap_after(executors):
            for _ in range(executors):
                ams.Executor("d", rtol=1e-3).execute(print, [np.zeros(0)], outs=[np.zeros(0)])
            ams.Executor("d", rtol=1e-3).close()  # returns after a whole tick of the thread
            return heap().used

        print(-heap_after(100) + heap_after(2000) < 2000 * 100)
    """
    assert run(script(program)).stdout == "0\nTrue\n"


def test_the_workers_of_a_pool_deliver_although_it_terminates_them(store):
    program = """
        import multiprocessing, numpy as np, ams

        @ams.surrogate("d", rtol=1e-3)
        def f(x):
            return 2 * x

        for step in np.arange(400.0).reshape(5, 8, 10):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                pool.map(f, step)
    """
    run(script(program))
    np.testing.assert_array_equal(np.sort(stored_rows(store).inputs[:, 0]), np.arange(400))


def test_a_blocked_worker_ends_although_another_thread_took_the_signal(store):
    program = """
        import multiprocessing, pathlib, signal, threading, numpy as np, ams

        def signal_once_blocked(main):
            state = pathlib.Path(f"/proc/self/task/{main.native_id}/stat")
            for _ in range(1000):
                while state.read_text().rpartition(")")[2].split()[0] != "S":
                    pass
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

        def work():
            ams.surrogate("d", rtol=1e-3)(lambda x: 2 * x)(np.ones(3))
            threading.Thread(target=signal_once_blocked, args=[threading.main_thread()]).start()
            threading.Event().wait()

        worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
        worker.start()
        worker.join()
        print(worker.exitcode)
    """
    assert run(script(program)).stdout == "-15\n"
    assert len(stored_rows(store)) == 3


def test_under_ams_run_a_rank_delivers_and_then_dies_of_sigterm(store, monkeypatch):
    monkeypatch.setenv("AMS_RUN", "a")
    program = """
        import signal, numpy as np, ams
        ams.surrogate("d", rtol=1e-3)(abs)(np.ones(7))
        signal.raise_signal(signal.SIGTERM)
    """
    run(script(program), code=-15)
    assert len(stored_rows(store)) == 7


def test_executors_that_are_never_closed_are_counted(store_writer):
    program = """
        import numpy as np, ams
        for _ in range(50):
            ams.Executor("d", rtol=1e-3).execute(lambda *_: None, [np.ones(2)], outs=[np.ones(2)])
    """
    run(script(program))
    assert len(stored_rows(store_writer.root)) == 100
    with store_writer.catalog.reading() as catalog:
        assert catalog.stats()["d"].rows == 100


@pytest.mark.skipif(platform.machine() != "x86_64", reason="few other processors can trap")
def test_a_threshold_beyond_float32_does_not_trap():
    program = f"""
        import ctypes, numpy as np, ams
        x, y = np.array([7]), np.empty(1)
        executor = ams.Executor("d", model={str(save(linear_model([[2]])))!r}, threshold=1e300)
        ctypes.CDLL("libm.so.6").feenableexcept(1 | 4 | 8)
        for field in (x, x * 1.0):
            executor.execute(print, [field], outs=[y])
            print(y)
    """
    assert run(script(program)).stdout == "[14.]\n[14.]\n"


def test_a_worker_that_is_terminated_at_any_moment_delivers_all_its_finished_calls(store):
    program = """
        import multiprocessing, time, numpy as np, ams

        def work(done, number):
            f = ams.surrogate(f"d{number}", rtol=1e-3)(lambda x: time.sleep(1e-2) or x + 1)
            while True:
                f(np.full(10, float(done.value)))
                done.value += 1

        context = multiprocessing.get_context("fork")
        for number in range(8):
            done = context.RawValue("i")
            worker = context.Process(target=work, args=[done, number], daemon=True)
            worker.start()
            while done.value < 3:
                pass
            worker.terminate()
            worker.join()
            print(worker.exitcode, done.value)
    """
    for number, line in enumerate(run(script(program)).stdout.splitlines()):
        code, calls = map(int, line.split())
        assert code == -15 and len(stored_rows(store, f"d{number}")) in (
            10 * calls,
            10 * calls + 10,
        )
