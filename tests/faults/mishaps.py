"""Faults to plant in a forked command. MIAFORGE_FAULT_ROUNDS multiplies every campaign."""

import errno
import os
import resource
import signal
import sys
from pathlib import Path

ROUNDS = int(os.environ.get("MIAFORGE_FAULT_ROUNDS", "1"))
_CHANGES = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.symlink", "sqlite3.connect"}


def at_step(number, fault, count_file=None):
    """Strike just before the command's `number`-th change to a file, or message to a server."""
    steps, log = 0, count_file and os.open(count_file, os.O_WRONLY | os.O_CREAT)

    def watch(event, arguments):
        nonlocal steps
        writes = event == "open" and (arguments[2] or 0) & (os.O_WRONLY | os.O_RDWR)
        if writes or event in _CHANGES or event == "socket.connect":
            steps += 1
            if log:
                os.write(log, b".")
            if fault == "kill" and steps == number:
                os.kill(os.getpid(), signal.SIGKILL)
            # A disk stays full, and still lets files be removed.
            if fault == "full" and steps >= number and (writes or event == "os.mkdir"):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.dont_write_bytecode = True
    sys.addaudithook(watch)


def limit_files(size):
    """Writes stop in the middle of a file, those of Arrow and SQLite too."""
    sys.dont_write_bytecode = True
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def limit_work(gigabytes, seconds):
    """Memory beyond what the imports took, and processor time, which other load does not change."""
    held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (held + int(gigabytes * 2**30),) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    limit_files(2 << 30)
