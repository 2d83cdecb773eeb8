"""Errors whose message is written for the user and shown without a traceback."""


class BerthError(Exception):
    """The message names the cause and where it is. A command exits with status 2."""


class InputError(BerthError):
    """A file, object, field or flag is wrong; trying again cannot help."""


class UnavailableError(BerthError):
    """A server is unreachable or refuses us. A running service waits and tries again."""
