"""`ams memory`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

_SHOWN = 20


def memory(
    files: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False, metavar="FILE...")],
    as_json: Annotated[bool, typer.Option("--json", help="With every leak.")] = False,
) -> None:
    """Sum up memory logs, which AMS_MEMORY_LOG=FILE writes: peak by allocator, and leaks.

    Example: ams memory memory.jsonl
    """
    from ams.memory.summary import summarise

    summary = summarise(files)
    if as_json:
        print(json.dumps(asdict(summary), indent=2))
        return
    print(
        f"processes: {summary.processes:,}, steps: {summary.steps:,}, "
        f"tensors handed out: {summary.tensors:,}"
    )
    width = max([len("allocator"), *(len(use.allocator) for use in summary.allocators)])
    titles = ("peak bytes", "allocations", "releases", "deferred", "leaked bytes")
    print(f"{'resource':<10}{'allocator':<{width}}", *(f"{title:>14}" for title in titles))
    for use in summary.allocators:
        counts = (use.peak_bytes, use.allocations, use.releases, use.deferred, use.leaked_bytes)
        print(f"{use.resource:<10}{use.allocator:<{width}}", *(f"{n:>14,}" for n in counts))
    print(f"leaks: {len(summary.leaks):,}")
    for leak in summary.leaks[:_SHOWN]:
        print(
            f"  {leak['bytes']:,} bytes from {leak['allocator']} for {leak['operation']}, "
            f"at {leak['address']:#x} (rank {leak['rank']}, step {leak['step']})"
        )
    if len(summary.leaks) > _SHOWN:
        print(f"  and {len(summary.leaks) - _SHOWN:,} smaller ones, which --json lists")
    if cut := summary.unreadable:
        print(f"lines cut short and left out: {len(cut):,}, the first at {cut[0]}")
