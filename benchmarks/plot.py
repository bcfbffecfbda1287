"""Plots speed-up against incurred error, from the files that `end_to_end.py --json` writes."""

import argparse
import json
import statistics
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("-o", "--output", type=Path, required=True)
    args = parser.parse_args()

    figure = Figure((6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for path in args.files:
        records, points = json.loads(path.read_text()), []
        for i, rtol in enumerate(sorted({record["rtol"] for record in records})):
            runs = [record for record in records if record["rtol"] == rtol]
            points.append([statistics.median(run[k] for run in runs) for k in ("error", "gain")])
            offset = ((-20, -14), (0, 8), (24, -14))[i % 3]  # the points may lie close together
            style = {"textcoords": "offset points", "ha": "center", "size": 8}
            axes.annotate(f"rtol {rtol:g}", points[-1], offset, **style)
        axes.loglog(*zip(*points, strict=True), "o-", label=records[0]["example"].replace("_", " "))
    axes.set_xlabel("Relative error that 99% of rows stay within")
    axes.set_ylabel("Speed-up from an empty store")
    ticks = (1, 2, 5, 10, 20, 50, 100)
    axes.set_yticks(ticks, [f"{tick}x" for tick in ticks])
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.margins(x=0.18)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(args.output, dpi=110)


if __name__ == "__main__":
    main()
