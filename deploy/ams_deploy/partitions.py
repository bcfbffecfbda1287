"""Divides an allocation among the simulation, training and staging. There is no I/O here."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from ams.errors import InputError
from ams_orchestrator.schedulers.interface import Allocation, Node, Resources, can_run

SIMULATION, ML, STAGE = "simulation", "ml", "stage"


@dataclass(frozen=True)
class PartitionRequest:
    """What a partition must hold: its jobs, by workflow key, and the size that the user gave."""

    jobs: Mapping[str, Resources]
    nodes: int | None = None
    cores: int | None = None
    existing: "Partition | None" = None


@dataclass(frozen=True)
class Partition:
    """A part of an allocation. Its `nodes` list only the cores and GPUs that it owns.

    A `whole` partition owns entire nodes. A `shared` one runs on the simulation's cores.
    """

    nodes: tuple[Node, ...]
    whole: bool = True
    shared: bool = False
    uri: str | None = None

    @property
    def cores(self) -> int:
        return sum(node.cores for node in self.nodes)

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes)

    def can_run(self, job: Resources) -> bool:
        return can_run(self.nodes, job)

    def __str__(self) -> str:
        return _amounts(len(self.nodes), self.cores, self.gpus)


class PartitionLayout(NamedTuple):
    """The three partitions of a run."""

    simulation: Partition
    ml: Partition
    stage: Partition


def partition_allocation(
    allocation: Allocation, requests: Mapping[str, PartitionRequest], *, spare: bool, one_host: bool
) -> PartitionLayout:
    """Divide an allocation into partitions.

    The services get the nodes that they ask for. Failing that, and if `spare` is set, they get
    cores that the simulation does not need. Otherwise they share its cores. With `one_host`,
    everything that writes to the catalog must be on this host.
    """
    if allocation.taken:  # such as by a nested instance, which may never release them
        free = tuple(node for node in allocation.nodes if node.name not in allocation.taken)
        if free:
            with suppress(InputError):
                return partition_allocation(
                    Allocation(free), requests, spare=spare, one_host=one_host
                )
        spare = False
    nodes = sorted(allocation.nodes, key=lambda node: not node.here)
    found = {name: request.existing for name, request in requests.items() if request.existing}
    services = {name: requests[name] for name in (STAGE, ML) if name not in found}
    asked = {name: request.nodes for name, request in services.items() if request.nodes}
    if len(nodes) == 1 and set(asked.values()) == {1}:
        asked = {}  # it is the same node
    if asked and sum(asked.values()) + (SIMULATION not in found) > len(nodes):
        keys = " and ".join(f"partitions.{name}.nodes" for name in asked)
        raise InputError(
            f"{keys}: the services ask for {_amounts(sum(asked.values()))}, and the simulation "
            f"needs one more, but the allocation has {len(nodes)}"
        )
    for name, request in services.items():
        if request.cores and name not in asked and request.cores > nodes[0].cores:
            raise InputError(
                f"partitions.{name}.cores is {request.cores}, but the node has {nodes[0].cores}"
            )

    if allocation.queued:  # nothing is ours to divide
        pool = [node for node in nodes if node.here or not one_host]
        if pool and (len(nodes) > 1 or _spare(nodes, services, requests[SIMULATION])):
            found[ML] = Partition(tuple(pool))
    elif asked:
        for name, count in asked.items():
            found[name], nodes = Partition(tuple(nodes[:count])), nodes[count:]
    elif spare and services and (nodes[0].here or not one_host):
        found = _spare(nodes, services, requests[SIMULATION]) | found
    home = min(allocation.nodes, key=lambda node: not node.here)
    shared = Partition((home,), whole=False, shared=True)
    layout = PartitionLayout(
        **{SIMULATION: Partition(tuple(nodes)), ML: shared, STAGE: shared} | found
    )
    _check(layout, requests, one_host)
    return layout


def _spare(
    nodes: list[Node], services: Mapping[str, PartitionRequest], simulation: PartitionRequest
) -> dict[str, Partition]:
    """Give the services cores of the first node, if all simulation jobs still fit at once."""
    left, parts = nodes[0], {}
    for name, request in services.items():
        cores, gpus = _largest(request.jobs.values())
        cores = request.cores or cores
        if cores > left.cores or gpus > left.gpus:
            return {}
        if name == ML and len(nodes) > 1 and not request.cores:
            cores, gpus = left.cores, left.gpus
        parts[name] = Partition((replace(left, cores=cores, gpus=gpus),), whole=False)
        left = replace(left, cores=left.cores - cores, gpus=left.gpus - gpus)
    rest = Partition(tuple(nodes[1:])) if len(nodes) > 1 else Partition((left,), whole=False)
    jobs = () if simulation.existing else simulation.jobs.values()
    enough = (
        all(map(rest.can_run, jobs))
        and sum(job.tasks * job.cores for job in jobs) <= rest.cores
        and sum(job.tasks * job.gpus for job in jobs) <= rest.gpus
    )
    return parts | {SIMULATION: rest} if enough else {}


def _largest(jobs: Iterable[Resources]) -> tuple[int, int]:
    sizes = [(job.tasks * job.cores, job.tasks * job.gpus) for job in jobs]
    return max(cores for cores, _ in sizes), max(gpus for _, gpus in sizes)


def _check(
    layout: PartitionLayout, requests: Mapping[str, PartitionRequest], one_host: bool
) -> None:
    for name, partition in layout._asdict().items():
        threads = Partition(tuple(node.in_threads() for node in partition.nodes))
        for key, job in requests[name].jobs.items():
            if not (threads.can_run(job) or (name == STAGE and partition.shared)):
                wanted = _amounts(job.nodes or 0, job.tasks * job.cores, job.tasks * job.gpus)
                raise InputError(
                    f"{key} asks for {wanted} in {_plural(job.tasks, 'task')}, but the {name} "
                    f"partition has {partition}"
                )
        away = [node.host for node in partition.nodes if not node.here]
        if one_host and away and name != SIMULATION and not partition.shared:
            raise InputError(
                f"partitions.{name}: it would write to the store from {away[0]}, but SQLite is "
                "safe on one host only; move the catalog to PostgreSQL with `ams store rebuild "
                "--catalog URL`, or give the services no nodes of their own"
            )


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _amounts(nodes: int, cores: int = 0, gpus: int = 0) -> str:
    counts = {"node": nodes, "core": cores, "GPU": gpus}
    return ", ".join(_plural(count, noun) for noun, count in counts.items() if count) or "nothing"
