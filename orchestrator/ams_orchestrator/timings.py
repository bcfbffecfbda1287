"""Where the orchestrator's own time goes. A process has one orchestrator at most."""

from ams.domain.meter import Meter

meter = Meter()
