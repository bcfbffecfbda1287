"""How a run stands, and what limits it: for `ams status` and the top of a report."""
