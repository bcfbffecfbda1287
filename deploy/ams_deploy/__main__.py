"""`python -m ams_deploy`, which is the `ams` command."""

from ams_deploy.cli import main

if __name__ == "__main__":
    main()
