"""Where training scripts for LLNL AMS import `AMSDataView` from."""

from ams.store.compat.view import AMSDataView

__all__ = ["AMSDataView"]
