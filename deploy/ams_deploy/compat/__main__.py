"""The services of a deployed LLNL AMS workflow: `python -m ams_deploy.compat stage|orchestrate`."""

import sys

if __name__ == "__main__":
    if sys.argv.pop(1) == "stage":
        from ams_deploy.compat.stage_command import main
    else:
        from ams_deploy.compat.orchestrator_command import main
    main()
