"""Workers on this machine, each a process with an environment of its own."""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import get_context
from multiprocessing.connection import Connection, wait
from types import ModuleType
from typing import Any

import cloudpickle

from miaforge.core.cluster import Task, Workers, sendable_outcome
from miaforge.core.errors import MiaforgeError

_SECONDS_TO_END = 60  # for a worker to unload its models, before it is killed


class Processes(Workers):
    """A worker ends when this process does, at the latest after its current task."""

    def __init__(self, environments: Sequence[Mapping[str, str]]) -> None:
        context = get_context("spawn")  # a fork would inherit torch's threads and CUDA
        self._processes: dict[Connection, Any] = {}
        self._running: dict[Connection, Any] = {}
        for environment in environments:
            connection, theirs = context.Pipe()
            self._processes[connection] = context.Process(target=_serve, args=(theirs, environment))
            with theirs, main_module_hidden():
                self._processes[connection].start()

    def run(self, take: Callable[[], Task | None]) -> Iterator[tuple[Task, Any]]:
        def start(worker: Connection) -> None:
            if (task := take()) is not None:
                self._running[worker] = task
                with self._noticing_death(worker):
                    worker.send_bytes(cloudpickle.dumps(task))

        while True:
            for worker in self._processes:
                if worker not in self._running:
                    start(worker)
            if not self._running:
                return
            ready = wait(self._running)
            for worker in [worker for worker in self._running if worker in ready]:
                with self._noticing_death(worker):
                    result = worker.recv_bytes()
                yield self._running.pop(worker), cloudpickle.loads(result)
                start(worker)

    def everywhere(self, function: Callable[[], object]) -> None:
        """It follows each worker's current task, and is not waited for.

        Call it last: a later `run` would take its unread result for a task's.
        """
        for worker in self._processes:
            with suppress(OSError):
                worker.send_bytes(cloudpickle.dumps(function))

    def close(self) -> None:
        for worker, process in self._processes.items():
            worker.close()
            if worker in self._running:
                process.terminate()
        for process in self._processes.values():
            process.join(_SECONDS_TO_END)
            process.kill()

    @contextmanager
    def _noticing_death(self, worker: Connection) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError) as error:
            self._processes[worker].join(_SECONDS_TO_END)
            raise MiaforgeError(
                f"a worker process died (status {self._processes[worker].exitcode}); "
                "if memory is short, use fewer workers or GPUs"
            ) from error


def can_be_sent(value: object) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:  # whatever an object's own __reduce__ raises
        return False
    return True


@contextmanager
def main_module_hidden() -> Iterator[None]:
    """A spawned process runs the main module again, which a script with no guard cannot bear."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _serve(connection: Connection, environment: Mapping[str, str]) -> None:
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends the rest
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that answers so far are stored
    with suppress(EOFError, OSError):
        while True:
            task = connection.recv_bytes()
            result = sendable_outcome(lambda: cloudpickle.loads(task)())  # noqa: B023
            connection.send_bytes(cloudpickle.dumps(result))
