"""Loops that numba compiles."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Free of the GIL, and kept on disk for the next process if there is anywhere to write."""
    return _compile(function)


def compiled_with_vector_sums(function: Function) -> Function:
    """As `compiled`, but floats may be added in any order, which vector instructions need."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})


def _compile(function: Function, **options: Any) -> Function:
    try:
        return cast(Function, njit(nogil=True, cache=True, **options)(function))
    except RuntimeError:  # as in a read-only container
        return cast(Function, njit(nogil=True, **options)(function))
