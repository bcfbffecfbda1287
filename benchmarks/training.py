"""CPU time until 90% of unseen CO2 rows are within 1e-3, beside a plain torch Adam loop.

Both get the same scaled columns and the same 2-32-32-32-3 SiLU network, on one thread. A schedule
must know its length, so each is run at growing lengths, and the time of the shortest run that
succeeds counts. Adam gets a one-cycle schedule, and the best of several rates and batch sizes.
"""

import itertools
import os
import statistics
import time
from collections.abc import Callable
from functools import partial

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import CoolProp
import numpy as np
import torch
from timing import spread

from ams.arrays import Array
from ams.data.rows import Reason, Rows, whole_call
from ams.data.schema import Schema
from ams.data.tolerance import Tolerance
from ams.model.reference import features
from ams_train.soap import optimize, random_layers, worst_errors
from ams_train.transforms import choose_transforms, sensitivity

WIDTHS, TRAINING_ROWS, UNSEEN_ROWS = [2, 32, 32, 32, 3], 4000, 2000

Trainer = Callable[[Array, Array, int, int], Array]


def co2_table() -> Array:
    """From 320 to 480 K and 10 to 20 MPa, as in the real-gas example."""
    co2, values = CoolProp.AbstractState("HEOS", "CO2"), []
    points = np.random.default_rng(0).uniform(
        (1e7, 320), (2e7, 480), (TRAINING_ROWS + UNSEEN_ROWS, 2)
    )
    for pressure, temperature in points:
        co2.update(CoolProp.PT_INPUTS, pressure, temperature)
        values.append([co2.rhomass(), co2.umass(), pressure, temperature, co2.speed_sound()])
    inputs, outputs = np.hsplit(np.array(values), [2])
    rows = Rows(inputs, outputs, whole_call(len(values), 0, Reason.NO_MODEL))
    schema = Schema.of_columns(2, 3)
    tolerance = Tolerance.of(1e-3, 0, 0.01).by_column(schema)
    chosen = choose_transforms(rows, schema, tolerance, np.full(3, -1))
    scales = sensitivity(chosen.outputs, outputs, tolerance)
    return np.hstack([features(chosen.inputs, inputs), chosen.targets(rows), scales], dtype="f4")


def ours(training: Array, unseen: Array, steps: int, seed: int) -> Array:
    random = np.random.default_rng(seed)
    return worst_errors(
        optimize(random_layers(WIDTHS, random), training, steps, 0.015, random), unseen
    )


def adam(rate: float, batch: int, training: Array, unseen: Array, steps: int, seed: int) -> Array:
    torch.manual_seed(seed)
    pairs = [(torch.nn.Linear(a, b), torch.nn.SiLU()) for a, b in itertools.pairwise(WIDTHS)]
    network = torch.nn.Sequential(*list(itertools.chain(*pairs))[:-1])
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps)

    def errors(table: torch.Tensor) -> torch.Tensor:
        return (network(table[:, :2]) - table[:, 2:5]) * table[:, 5:]

    data = torch.from_numpy(training)
    for _ in range(steps):
        optimiser.zero_grad()
        errors(data[torch.randint(len(data), (batch,))]).square().mean().backward()
        optimiser.step()
        schedule.step()
    return errors(torch.from_numpy(unseen)).detach().abs().amax(dim=1).numpy()


def shortest(train: Trainer, table: Array, steps: float, seed: int) -> tuple[float, int]:
    while True:
        began = time.process_time()
        errors = train(table[:TRAINING_ROWS], table[TRAINING_ROWS:], round(steps), seed)
        if np.mean(errors <= 1) >= 0.9:
            return time.process_time() - began, round(steps)
        steps *= 1.3


def main() -> None:
    torch.set_num_threads(1)
    table = co2_table()
    halves = table[:TRAINING_ROWS], table[TRAINING_ROWS:]
    settings = itertools.product((0.01, 0.03, 0.1), (128, 512))
    best = min(settings, key=lambda setting: np.quantile(adam(*setting, *halves, 3000, 0), 0.9))
    print(f"Adam does best with a peak rate of {best[0]} and batches of {best[1]}")
    runs = [
        (shortest(ours, table, 100, seed), shortest(partial(adam, *best), table, 1000, seed))
        for seed in range(3)
    ]
    for name, results in zip(("AMS", "Adam"), zip(*runs, strict=True), strict=True):
        seconds, steps = map(statistics.median, zip(*results, strict=True))
        print(f"{name}: {seconds:.3f} s, {steps} steps")
    print("less CPU time:", spread((b[0] / a[0] for a, b in runs), digits=0))


if __name__ == "__main__":
    main()
