"""The exceptions. Each is also the built-in one that fits."""


class Error(Exception):
    """Any failure of embshard. `code` is the name of the library's `errc`, such as "bad_id"."""

    code = ""


class ArgumentError(Error, ValueError):
    """An argument has the wrong type, shape or value."""

    code = "invalid_argument"


class BadIdError(Error, IndexError):
    """An id names no row."""


class NotFoundError(Error, FileNotFoundError, KeyError):
    """A file, a table or a key is missing."""


class FileError(Error, OSError):
    """A file is damaged or locked, or the system has refused to read or write it."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation was refused."""


class TimedOutError(Error, TimeoutError):
    """An update has waited too long for lookups of older versions to end."""


class DeltaError(Error, ValueError):
    """A delta is not the next one for the model. Its class says why, and so does its `code`, such as "gap"."""


class AlreadyAppliedError(DeltaError):
    """The model is at the delta's version or past it, so go on to the next delta."""


class GapError(DeltaError):
    """An earlier delta is missing."""


class OtherModelError(DeltaError):
    """The delta is for another model."""


class DivergedError(DeltaError):
    """The model has taken an update of its own, or another publisher's delta."""


_CLASS_OF_CODE = {
    "invalid_argument": ArgumentError,
    "bad_id": BadIdError,
    "bad_offsets": ArgumentError,
    "size_mismatch": ArgumentError,
    "bad_value": ArgumentError,
    "bad_plan": ArgumentError,
    "not_found": NotFoundError,
    "bad_file": FileError,
    "io": FileError,
    "busy": FileError,
    "timed_out": TimedOutError,
    "out_of_memory": OutOfMemoryError,
    "already_applied": AlreadyAppliedError,
    "gap": GapError,
    "other_model": OtherModelError,
    "diverged": DivergedError,
}


def exception_for(code: str, message: bytes) -> Error:
    error: Error = _CLASS_OF_CODE.get(code, Error)(readable(message))
    error.code = code
    return error


def readable(text: bytes) -> str:
    """The library's messages quote files, which need not be UTF-8."""
    return text.decode(errors="backslashreplace")
