"""`AMSDeploy`: `ams deploy`, with the flags and the workflow files of LLNL AMS."""

from pathlib import Path
from typing import Any

from ams_deploy.compat.deployment import deploy_file
from ams_deploy.compat.flags import LlnlParser, entry_point
from ams_deploy.compat.native import native_options, run_native

_PARTITIONS = ("ml", "stage")


def _parser() -> LlnlParser:
    parser = LlnlParser(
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
    parser.obsolete("--sleep-time", instead=way)
    return parser


@entry_point
def main(words: list[str]) -> int:
    llnl, native = _parser().parse_known_args(words)
    if "--help" in native:
        print(_parser().format_help())
    native += ["--broker", llnl.credentials] if llnl.credentials else []
    native += ["--", llnl.workflow_descr] if llnl.workflow_descr else []
    changes: dict[str, Any] = {"uri": llnl.root_uri, "partitions": {}}
    for name in _PARTITIONS:
        for key in ("uri", "nodes"):
            if value := getattr(llnl, f"{name}_{key}"):
                changes["partitions"][name] = {key: value}
    options = native_options("AMSDeploy", "deploy", native)
    if not (options.workflow and any(changes.values())):
        run_native("AMSDeploy", "deploy", native)
        return 0
    changes |= {key: getattr(options, key) for key in ("store", "broker", "scheduler")}
    return deploy_file(Path(options.workflow), changes, dry_run=options.dry_run)
