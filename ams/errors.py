"""The errors that the product raises."""


class AMSError(Exception):
    """The base of every error that AMS raises."""


class InputError(AMSError, ValueError):
    """An argument or a setting is unusable. Trying again will not help."""


class FormatError(AMSError):
    """A frame, shard or model file cannot be read."""


class StoreError(AMSError):
    """The store cannot do what was asked."""


class BrokerError(AMSError):
    """The broker cannot be used. If `final`, trying again will not help."""

    def __init__(self, message: str, *, final: bool = False) -> None:
        super().__init__(message)
        self.final = final
