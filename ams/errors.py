"""The errors that the product raises."""


class AMSError(Exception):
    """The base of every error that AMS raises."""


class InputError(AMSError, ValueError):
    """An argument or a setting is unusable. Trying again will not help."""


class FormatError(AMSError):
    """A frame, shard or model file cannot be read."""


class StoreError(AMSError):
    """The store cannot do what was asked."""
