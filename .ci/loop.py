"""Calls a routine until its surrogate has answered 20,000 rows, and checks the answers."""

import time

import numpy as np
import torch

import ams


@ams.surrogate("kepler", rtol=1e-3)
def anomaly(mean, eccentricity):
    time.sleep(5e-5 * len(mean))  # as dear as real physics, but it leaves the core to the trainer
    angle = mean
    for _ in range(40):
        angle = mean + eccentricity * np.sin(angle)
    return angle


random = np.random.default_rng(0)
while anomaly.stats().surrogate_rows < 20_000:
    rows = random.uniform(1, 2, 1000), random.uniform(0, 0.5, 1000)
    answers = anomaly(*rows)
wrong = np.mean(np.abs(answers / anomaly.__wrapped__(*rows) - 1) > 1e-3)
print(f"kepler: {wrong:.1%} of the last call's rows were off")

# Older releases of NumPy and torch hand a tensor's memory over as read-only.
x, y = torch.ones(3), torch.zeros(3)
with ams.Executor("tensors") as executor:
    executor.execute(lambda ins, _, outs: outs[0].copy_(2 * ins[0]), [x], outs=[y])
assert y.tolist() == [2, 2, 2]
raise SystemExit(int(wrong > 0.03))
