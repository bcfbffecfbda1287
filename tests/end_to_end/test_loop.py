"""The whole loop, with real processes. Each simulation runs until the event that it waits for."""

import json
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import ams
from support import AMS, ams_command, script, wait_for

DECORATED = """
    import json, sys, time, numpy as np, ams

    def exact(x, y, dt):
        return np.exp(dt * x * y), np.column_stack([2 + np.sin(x + y), 1 + x * x])

    @ams.surrogate("eos", rtol=1e-3)
    def eos(x, y, dt):
        time.sleep(1e-4 * len(x))  # the cost of the physics
        return exact(x, y, dt)

    rng, wrong, digest, calls = np.random.default_rng(0), 0, 0.0, 0
    while len(eos.stats().models) < int(sys.argv[1]) or calls < 1:
        x, y = rng.random((2, 500))
        x += 0.5 * len(eos.stats().models)  # each model calls for another
        got, wanted = (np.column_stack(f(x, y, 0.5)) for f in (eos, exact))
        wrong += int((np.abs(got - wanted) > 1e-3 * np.abs(wanted)).any(axis=1).sum())
        digest, calls = digest + got.sum(), calls + 1
    s = eos.stats()
    print(json.dumps([s.rows, s.surrogate_rows, wrong, s.models, digest.hex()]))
"""


def test_the_decorator_learns_from_nothing_and_a_second_run_starts_with_the_model(store):
    done = ams_command("run", "--", *script(DECORATED), 3)
    rows, answered, wrong, models, _ = json.loads(done.stdout)
    assert answered > 0 and wrong <= 0.01 * answered
    assert len(ams.Store(store).read("eos")[0]) == rows - answered
    assert re.search(
        rf"eos\n +the promise +(kept|not yet shown): .*\n(?: {{24}}.*\n)*"
        rf" +rows +{rows:,}\n +by the surrogate +{answered / rows:.1%}\n"
        r" +audited violations +[\d,]+ in [\d,]+ audits; upper bound [\d.]+% .*\n"
        r"(?: {24}.*\n)* +largest audited error [\d.e-]+ tolerances in result(?s:.*) +bias +result"
        rf"(?s:.*) +model versions +{models[0]}.*\n +time saved .*[\d.]+ s \(an estimate",
        done.stderr,
    )

    frozen = [ams_command("run", "--mode", "frozen", "--", *script(DECORATED), 0) for _ in range(2)]
    assert frozen[0].stdout == frozen[1].stdout and json.loads(frozen[0].stdout)[1] > 300
    rows, answered, *_ = json.loads(ams_command("run", "--", *script(DECORATED), 0).stdout)
    assert rows == 500 and answered > 300


def test_amsexecute_learns_inouts(store):
    program = """
        import time, numpy as np, ams

        def step(ins, inouts, outs):
            outs[0][:] = 1 + ins[0] * inouts[0][:, 0]
            inouts[0] += 0.05 * np.sin(inouts[0][:, ::-1]) * ins[0][:, None]

        def physics(ins, inouts, outs):
            global computed
            computed += len(ins[0])
            time.sleep(1e-4 * len(ins[0]))  # the cost of the physics
            step(ins, inouts, outs)

        ams.AMSInit()
        executor = ams.AMSCreateExecutor(ams.AMSRegisterAbstractModel("chem", rtol=1e-3))
        rng, rows, computed, wrong = np.random.default_rng(0), 0, 0, 0
        while rows - computed < 50_000:
            rate, state = rng.random(400).astype(np.float32), 1 + rng.random((2, 400)).T
            heat, wanted = np.empty(400), np.column_stack([np.empty(400), state])
            step([rate], [wanted[:, 1:]], [wanted[:, 0]])
            ams.AMSExecute(executor, physics, [rate], [state], [heat])
            wrong += (np.abs(np.column_stack([heat, state]) / wanted - 1) > 1e-3).any(axis=1).sum()
            rows += 400
        ams.AMSFinalize()
        print(computed, wrong)
    """
    computed, wrong = map(int, ams_command("run", "--", *script(program)).stdout.split())
    inputs, outputs = ams.Store(store).read("chem")
    assert wrong <= 500 and len(inputs) == computed
    np.testing.assert_allclose(outputs[:, 0], 1 + inputs[:, 0] * inputs[:, 1])


def test_a_short_run_leaves_a_model_and_advice(store):
    program = """
        import numpy as np, ams
        f = ams.surrogate("flux", rtol=1e-3)(lambda x, y: (1 + x, np.sin(5 * x) * y - 0.2))
        g = ams.surrogate("easy", rtol=1e-3)(lambda x: 1 + x * x)
        for x, y in np.random.default_rng(0).random((20, 2, 400)):
            f(x, y), g(x)
    """
    summary = " ".join(ams_command("run", "--", *script(program)).stderr.split())
    assert re.search(
        r"flux the promise .* rows 8,000 .* result\[1\] comes near zero.*"
        r" try rtol=0.001, atol=\[0, 0\.00",
        summary,
    )
    assert ams.Store(store).entries("easy", "models")


NUMBERED = """
    import pathlib, time, numpy as np, ams

    computed = []

    @ams.surrogate("d", rtol=1e-3)
    def f(x):
        computed.append(x.copy())
        time.sleep(1e-4 * len(x))  # the cost of the physics
        return 2 + np.sin(x)

    rng = np.random.default_rng(0)
    while not (pathlib.Path("killed").exists() and f.stats().surrogate_rows):
        f(rng.random(300))
    np.save("computed.npy", np.concatenate(computed))
"""


def test_killed_services_come_back_and_no_row_is_lost(store):
    with subprocess.Popen(
        [*AMS, "run", "--", *script(NUMBERED)], stderr=subprocess.PIPE
    ) as launcher:
        killed = []

        def find(word):
            for process in psutil.Process(launcher.pid).children(recursive=True):
                with suppress(psutil.Error):
                    if word in process.cmdline() and process not in killed:
                        return process
            return None

        def kill(word):
            killed.append(wait_for(lambda: find(word)))
            killed[-1].kill()

        def shards():
            return len(list(store.glob("candidates/*/*.h5")))

        log = store / "logs" / "orchestrate.log"
        wait_for(lambda: log.exists() and "training on" in log.read_text())
        kill("ams_train")
        wait_for(lambda: "training ended with code 137" in log.read_text())
        orphan = wait_for(lambda: find("ams_train"))
        kill("orchestrate")
        for _ in range(3):
            kill("stage")
            wait_for(lambda before=shards(): shards() > before + 1)  # noqa: B008
        Path("killed").touch()
        errors = launcher.stderr.read().decode()

    assert launcher.returncode == 0
    assert "`ams stage` ended with code 137" in errors and "`ams orchestrate` ended" in errors
    assert not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE
    stored = ams.Store(store).read("d")[0][:, 0]
    np.testing.assert_array_equal(np.sort(stored), np.sort(np.load("computed.npy")))
