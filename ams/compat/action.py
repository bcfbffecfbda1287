"""The base class of user actions in the style of LLNL AMS."""

from abc import ABC, abstractmethod
from argparse import ArgumentParser, Namespace
from typing import Any, Self

from ams.arrays import Array


class UserAction(ABC):
    """Filters or transforms rows in a stager. Inheriting from it is optional."""

    @abstractmethod
    def data_cb(self, inputs: Array, outputs: Array) -> tuple[Array, Array]:
        """The rows to store in place of these."""

    def update_model_cb(self, domain: str, model: Any) -> None:  # noqa: B027
        """Hears of a domain's new model."""

    @staticmethod  # noqa: B027
    def add_cli_args(parser: ArgumentParser) -> None:
        """Adds the action's own options to those of `AMSDBStage`."""

    @classmethod
    def from_cli(cls, args: Namespace) -> Self:
        """Makes the instance from the parsed options."""
        return cls()
