"""A `StoreStatus` as JSON, for `ams status --json`. docs/monitoring.md lists the keys."""

from dataclasses import asdict
from typing import Any

from ams.data.meter import Meter
from ams.data.schema import Schema
from ams.data.stats import MISSES, WorstAudit
from ams_deploy.savings import saved_seconds
from ams_deploy.status.bottlenecks import find_bottlenecks
from ams_deploy.status.records import DomainStatus, ModelStatus, StoreStatus
from ams_deploy.verdict import biases, verdict, violation_bound

FORMAT_VERSION = 1

_PHASES = ("total", "physics", "predict", "collect", "send", "load")


def as_json(status: StoreStatus) -> dict[str, Any]:
    return {
        "format": FORMAT_VERSION,
        "store": str(status.store),
        "time": status.time,
        "run": status.run and asdict(status.run),
        "runs": status.runs,
        "domains": {domain.name: _domain(domain, status) for domain in status.domains},
        "frames": {
            "in_folder": status.in_folder,
            "in_broker": status.in_broker,
            "spooled": status.spooled,
            "quarantined": status.quarantined,
        },
        "services": {
            role: {"running": each.running, "stopped": each.stopped, "died": each.died}
            | _meter(each.meter)
            for role, each in status.services.items()
        },
        "monitors": _meter(status.monitors),
        "limits": list(map(asdict, find_bottlenecks(status))),
    }


def _domain(domain: DomainStatus, status: StoreStatus) -> dict[str, Any]:
    stats, last, schema = domain.stats, domain.last_round, domain.schema
    saved = saved_seconds(stats, domain.concurrent_processes, status.overhead_per_domain)
    return {
        "verdict": domain.risk and verdict(stats, domain.risk, domain.processes),
        "ranks": len(domain.seconds_by_rank),
        "calls": stats.calls,
        "rows": stats.rows,
        "surrogate_rows": stats.surrogate_rows,
        "share": stats.share,
        "share_lately": domain.recent.share,
        "misses": {name: stats[name] for name in MISSES},
        "violations": stats.violations,
        "violation_bound": violation_bound(stats),
        "largest_error": schema and stats.worst_audit and _worst(stats.worst_audit, schema),
        "bias": list(map(asdict, biases(stats, schema))) if schema else [],
        "saved_seconds": saved if stats.physics_rows else None,
        "tolerance": domain.tolerance and asdict(domain.tolerance),
        "model": domain.model and _model(domain.model),
        "provisional": bool(domain.model and domain.model.provisional),
        "models_used": stats.models,
        "withdrawn": stats.withdrawn,
        "seconds": {name: stats[f"{name}_seconds"] for name in _PHASES},
        "stored_rows": domain.stored_rows,
        "quarantined_rows": domain.quarantined_rows,
        "dropped_rows": stats.dropped,
        "sampled_out_rows": stats.sampled_out,
        "training": domain.current_round and asdict(domain.current_round),
        "last_round": last
        and {key: value for key, value in asdict(last).items() if key != "curve"},
    }


def _worst(audit: WorstAudit, schema: Schema) -> dict[str, Any]:
    return {
        "tolerances": audit.error,
        "output": schema.output_names()[audit.column],
        "answer": audit.answer,
        "physics": audit.physics,
        "inputs": dict(zip(schema.input_names(), audit.inputs, strict=False)),
    }


def _meter(meter: Meter) -> dict[str, Any]:
    timers = {name: timer._asdict() for name, timer in meter.timers.items()}
    return {"timers": timers, "counts": meter.counts}


def _model(model: ModelStatus) -> dict[str, Any]:
    calibrated = model.calibrated and not model.provisional
    return {"version": model.version, "pinned": model.pinned, "calibrated": calibrated}
