"""Errors whose message is written for the user."""

import difflib
import re
from collections.abc import Iterable


class MiaforgeError(Exception):
    """A failure with a one-line explanation."""

    exit_status = 1

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(MiaforgeError, ValueError):
    """Something that the user supplied cannot be used."""

    exit_status = 2


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name outside a fixed set, with the likeliest intended one."""
    choices = list(known)
    close = difflib.get_close_matches(name, choices, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    return InputError(f"unknown {kind} {name!r}{hint}; choose from: {', '.join(choices)}")


def different_work(path: object, cause: str = "") -> InputError:
    """For an output that is in the way."""
    why = f" ({cause})" if cause else ""
    return InputError(
        f"{path} holds different work{why}; choose another -o, or pass --force to replace it"
    )


def printable(text: str) -> str:
    """Without the control characters by which a stranger's text could steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda sign: repr(sign[0])[1:-1], text)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def cause_of(error: BaseException) -> str:
    """One line. Errors that were not written for the user keep their type."""
    if isinstance(error, MiaforgeError):
        return " ".join(str(error).splitlines())
    return f"{type(error).__name__}: {first_line(error)}"
