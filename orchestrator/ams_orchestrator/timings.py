"""The orchestrator's timers and counters. A process has at most one orchestrator."""

from ams.data.meter import Meter

meter = Meter()
