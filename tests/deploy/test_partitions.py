import pytest

import ams
from ams_deploy.partitions import Partition, PartitionRequest, partition_allocation
from ams_orchestrator.schedulers.interface import Allocation, Node, Resources

ONE = Resources()


def layout(nodes, *jobs, ml=None, stage=None, one_host=False, queued=False, taken=""):
    """For each partition `shared`, or its nodes with their cores. Each node has 8, and 2 GPUs."""
    allocation = Allocation(
        tuple(Node(n, n, 8, 2, n == "b") for n in nodes), None, queued, frozenset(taken)
    )
    demands = {
        "simulation": PartitionRequest({f"jobs[{i}]": job for i, job in enumerate(jobs)}),
        "ml": ml or PartitionRequest({"train": ONE}),
        "stage": stage or PartitionRequest({"stagers": ONE}),
    }
    return [
        "shared" if part.shared else " ".join(f"{node.name}{node.cores}" for node in part.nodes)
        for part in partition_allocation(allocation, demands, spare=True, one_host=one_host)
    ]


def on(nodes):
    return PartitionRequest({"service": ONE}, nodes)


@pytest.mark.parametrize(
    ("nodes", "jobs", "options", "wanted"),
    [
        ("b", [Resources(tasks=6)], {}, ["b6", "b1", "b1"]),
        ("b", [Resources(tasks=7)], {}, ["b8", "shared", "shared"]),
        ("b", [Resources(tasks=4)] * 2, {}, ["b8", "shared", "shared"]),
        ("b", [Resources(tasks=8)], {"ml": on(1), "stage": on(1)}, ["b8", "shared", "shared"]),
        ("b", [ONE], {"ml": PartitionRequest({"train": ONE}, cores=3)}, ["b4", "b3", "b1"]),
        ("abc", [Resources(2, 16)], {}, ["a8 c8", "b7", "b1"]),
        ("abc", [Resources(3, 3)], {}, ["b8 a8 c8", "shared", "shared"]),
        ("abcd", [ONE], {"ml": on(2), "stage": on(1)}, ["d8", "a8 c8", "b8"]),
        ("abc", [ONE], {"ml": on(1), "one_host": True}, ["a8 c8", "b8", "shared"]),
        ("abcd", [ONE], {"taken": "ac"}, ["d8", "b7", "b1"]),
        ("ab", [Resources(2, 2)], {"taken": "a"}, ["b8 a8", "shared", "shared"]),
        ("ac", [ONE], {"one_host": True}, ["a8 c8", "shared", "shared"]),
        ("abc", [ONE], {"one_host": True, "queued": True}, ["b8 a8 c8", "b8", "shared"]),
        ("ac", [ONE], {"one_host": True, "queued": True}, ["a8 c8", "shared", "shared"]),
        ("b", [Resources(tasks=8)], {"queued": True}, ["b8", "shared", "shared"]),
        (
            "b",
            [Resources(gpus=2)],
            {"ml": PartitionRequest({"train": Resources(gpus=1)})},
            ["b8", "shared", "shared"],
        ),
        (
            "b",
            [ONE],
            {
                "ml": PartitionRequest(
                    {"train": ONE}, existing=Partition((Node("x", "x", 3, 0, False),))
                )
            },
            ["b7", "x3", "b1"],
        ),
    ],
)
def test_the_division(nodes, jobs, options, wanted):
    assert layout(nodes, *jobs, **options) == wanted


@pytest.mark.parametrize(
    ("nodes", "job", "options", "message"),
    [
        ("b", Resources(2, 2), {}, r"jobs\[0\] asks for 2 nodes.* has 1 node, 8 cores"),
        ("ab", Resources(cores=9), {}, "asks for 9 cores in 1 task"),
        ("ab", Resources(1, 3, gpus=1), {}, "3 GPUs"),
        ("ab", ONE, {"ml": on(1), "stage": on(1)}, "partitions.ml.nodes: .* allocation has 2"),
        ("b", ONE, {"ml": on(2)}, "partitions.ml.nodes: .* allocation has 1"),
        ("b", ONE, {"ml": PartitionRequest({"train": ONE}, cores=9)}, "partitions.ml.cores is 9"),
        (
            "ab",
            ONE,
            {"ml": PartitionRequest({"train": Resources(2, 2)}, 1)},
            "train asks for 2 nodes",
        ),
        ("abc", ONE, {"ml": on(1), "stage": on(1), "one_host": True}, "from a, but SQLite"),
        ("ac", ONE, {"ml": on(1), "one_host": True}, "SQLite .*PostgreSQL"),
    ],
)
def test_what_does_not_fit_is_named(nodes, job, options, message):
    with pytest.raises(ams.AMSError, match=message):
        layout(nodes, job, **options)
