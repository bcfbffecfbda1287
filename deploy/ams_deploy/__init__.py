"""The `ams` command, and the launcher that runs a simulation together with its services."""
