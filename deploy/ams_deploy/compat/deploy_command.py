"""`AMSDeploy`: `ams deploy`, with the flags and the workflow files of LLNL AMS."""

from pathlib import Path
from typing import Any

from ams_deploy.compat.deployment import deploy_file
from ams_deploy.compat.flags import Parser, program
from ams_deploy.compat.native import our_options, run_ours

_PARTITIONS = ("ml", "stage")


def _parser() -> Parser:
    parser = Parser(
        "AMSDeploy -w workflow.json -c creds.json --ml-nodes 1",
        usage="AMSDeploy also takes the flags of LLNL AMS:",
        add_help=False,
    )
    parser.add_argument("-w", "--workflow-descr", help="a workflow file, theirs or ours")
    parser.add_argument("-c", "--credentials", help="the same as --broker")
    parser.add_argument("--root-uri", help="the Flux instance to divide; default: detected")
    for name in _PARTITIONS:
        either = parser.add_mutually_exclusive_group()
        either.add_argument(f"--{name}-uri")
        either.add_argument(f"--{name}-nodes", type=int)
    way = "partitions last as long as the run, which `time_limit` in a workflow of ours can cut"
    parser.gone("--sleep-time", instead=way)
    return parser


@program
def main(words: list[str]) -> int:
    theirs, ours = _parser().parse_known_args(words)
    if "--help" in ours:
        print(_parser().format_help())
    ours += ["--broker", theirs.credentials] if theirs.credentials else []
    ours += ["--", theirs.workflow_descr] if theirs.workflow_descr else []
    changes: dict[str, Any] = {"uri": theirs.root_uri, "partitions": {}}
    for name in _PARTITIONS:
        for key in ("uri", "nodes"):
            if value := getattr(theirs, f"{name}_{key}"):
                changes["partitions"][name] = {key: value}
    options = our_options("AMSDeploy", "deploy", ours)
    if not (options.workflow and any(changes.values())):
        run_ours("AMSDeploy", "deploy", ours)
        return 0
    changes |= {key: getattr(options, key) for key in ("store", "broker", "scheduler")}
    return deploy_file(Path(options.workflow), changes, dry_run=options.dry_run)
