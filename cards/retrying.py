"""Trying again when the Hub fails in passing, and saying why when it fails for good."""

import json
import re
import time
from collections.abc import Callable
from typing import TypeVar

from huggingface_hub import errors

from miaforge.core.console import notify
from miaforge.core.errors import InputError, MiaforgeError, first_line

_ATTEMPTS = 6
_LONGEST_WAIT = 300  # the Hub's rate limits run over five minutes
Result = TypeVar("Result")


def with_retries(work: Callable[[], Result], repo: str) -> Result:
    attempt = 0
    while True:
        attempt += 1
        try:
            return work()
        except MiaforgeError:
            raise
        except Exception as error:
            wait = _retry_after(error, attempt)
            if wait is None or attempt == _ATTEMPTS:
                raise _explained(error, repo) from error
            notify(f"The Hub failed ({_cause(error)}); trying again in {wait:g} s")
            time.sleep(wait)


def _chain(error: BaseException | None) -> list[BaseException]:
    return [error, *_chain(error.__cause__)] if error else []


def _status(error: BaseException) -> int | None:
    replies = (one.response for one in _chain(error) if isinstance(one, errors.HfHubHTTPError))
    return next((int(reply.status_code) for reply in replies), None)


def _retry_after(error: Exception, attempt: int) -> float | None:
    """Seconds to wait, or None if another attempt would fail in the same way."""
    pause = 0.25 * 2.0 ** (attempt - 1)
    for cause in _chain(error):
        if isinstance(cause, errors.HfHubHTTPError):
            status, headers = cause.response.status_code, cause.response.headers
            if status == 429:
                stated = f"{headers.get('RateLimit', '')};t={headers.get('Retry-After', '')}"
                reset = re.search(r"\bt=(\d+)", stated)
                wait = int(reset[1]) + pause if reset else 20 * pause
                return wait if wait <= _LONGEST_WAIT + pause else None
            return pause if status in (408, 409, 412) or status >= 500 else None
        # The transport library differs between client versions. A gateway's error page is no JSON.
        transport = type(cause).__module__.startswith(("httpx", "httpcore"))
        if transport or isinstance(cause, ConnectionError | TimeoutError | json.JSONDecodeError):
            return pause
    return None


def _cause(error: BaseException) -> str:
    """Never the whole message of an HTTP error, which may quote a signed address."""
    if status := _status(error):
        said = getattr(error, "server_message", None)
        return f"status {status}" + (f": {said}" if said else "")
    return " ".join(str(error).split()) if type(error) is ValueError else first_line(error)


def _explained(error: Exception, repo: str) -> MiaforgeError:
    if _status(error) in (401, 403):
        return InputError(
            f"the Hub does not let you write to {repo}; run `hf auth login` with a write token"
        )
    return MiaforgeError(
        f"cannot publish to {repo} ({_cause(error)}); nothing is lost, and repeating the command "
        "finishes the job"
    )
