"""The failures that are not bugs. Each carries one line that names the cause."""


class FilterdError(Exception):
    """Any other exception is a bug in filterd."""


class InputError(FilterdError):
    """A setting, file, argument or request is wrong. Trying again will not help."""


class ProtocolError(FilterdError):
    """A peer broke its protocol. Only that peer's connection is affected."""


class UnavailableError(FilterdError):
    """The store, the disk or the next hop is failing. The same call may work later."""
