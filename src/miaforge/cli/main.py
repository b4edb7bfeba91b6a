"""The entry point: runs a command, and turns any failure into one line and an exit status."""

import gc
import io
import sqlite3
import sys
from typing import Annotated

import typer

from miaforge import __version__
from miaforge.cli import (  # noqa: F401 (each registers its commands)
    auditing,
    building,
    caching,
    checking,
    comparing,
    diagnosing,
    evaluation,
    publishing,
    showing,
    studying,
)
from miaforge.cli.app import app
from miaforge.core.errors import MiaforgeError, first_line


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"miaforge {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks.")] = False,
) -> None:
    """Declares the options; `run` takes --debug from any position."""


def run(arguments: list[str]) -> int:
    """Run one command line and return its exit status."""
    command = [argument for argument in arguments if argument != "--debug"]
    try:
        return int(app(command, prog_name="miaforge", standalone_mode=False) or 0)
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except Exception as error:
        if hasattr(error, "format_message"):  # typer's usage errors, and help for a bare group
            message = error.format_message()
            print(message if "Usage:" in message else f"error: {message}", file=sys.stderr)
            return 2
        if command != arguments:
            raise
        if isinstance(error, MiaforgeError | OSError):
            message = " ".join(str(error).splitlines())
        elif isinstance(error, sqlite3.OperationalError):
            message = f"cannot write a working file beside the output: {error}; is the disk full?"
        else:
            message = f"{type(error).__name__}: {first_line(error)} (--debug shows the traceback)"
        print(f"error: {message}", file=sys.stderr)
        return error.exit_status if isinstance(error, MiaforgeError) else 1


def main() -> None:
    # Importing torch makes a million objects; scanning them again and again costs seconds.
    gc.set_threshold(50_000, 100, 20)
    # A Windows pipe may be in cp1252, and a leak word in Chinese.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
