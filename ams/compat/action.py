"""The base class of user actions in the style of LLNL AMS."""

from abc import ABC, abstractmethod
from argparse import ArgumentParser, Namespace
from typing import Any, Self

from ams.arrays import Array


class UserAction(ABC):
    """Filters or transforms rows in a stager. Inheriting from it is optional."""

    @abstractmethod
    def data_cb(self, inputs: Array, outputs: Array) -> tuple[Array, Array]:
        """Return the inputs and outputs to store in place of these.

        Args:
            inputs: A `[rows, columns]` array.
            outputs: What the physics computed from them, likewise.
        """

    def update_model_cb(self, domain: str, model: Any) -> None:  # noqa: B027
        """Is called when a domain has a new model.

        Args:
            domain: The domain's name.
            model: The model's entry in the store.
        """

    @staticmethod  # noqa: B027
    def add_cli_args(parser: ArgumentParser) -> None:
        """Add the action's own options to `parser`, which is that of `AMSDBStage`."""

    @classmethod
    def from_cli(cls, args: Namespace) -> Self:
        """Make the action from `args`, the parsed options."""
        return cls()
