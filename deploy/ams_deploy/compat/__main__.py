"""The services of a deployment from their workflow file: `stage` or `orchestrate`."""

import importlib
import sys

if __name__ == "__main__":
    name = {"stage": "stage_command", "orchestrate": "orchestrator_command"}[sys.argv.pop(1)]
    importlib.import_module(f"ams_deploy.compat.{name}").main()
