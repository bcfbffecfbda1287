"""Where user actions for LLNL AMS import `UserAction` from."""

from ams.compat.action import UserAction

__all__ = ["UserAction"]
