"""Calls a routine until its surrogate has answered 20,000 rows, and checks the answers."""

import time

import numpy as np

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
raise SystemExit(int(wrong > 0.03))
