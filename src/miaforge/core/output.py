"""Output folders that appear whole or not at all."""

import json
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from miaforge.core.errors import InputError, MiaforgeError, different_work, first_line
from miaforge.core.options import PathLike

FORMAT_VERSION = 1


def keep_as_private(path: Path, originals: Iterable[Path | None]) -> None:
    """Close a file or folder to the group, or to others, if they cannot read all `originals`."""
    modes = [file.stat().st_mode for file in originals if file and os.access(file, os.F_OK)]
    mode = allowed = stat.S_IMODE(path.stat().st_mode)
    for may_read, all_rights in ((stat.S_IRGRP, stat.S_IRWXG), (stat.S_IROTH, stat.S_IRWXO)):
        if not all(found & may_read for found in modes):
            allowed &= ~all_rights
    if allowed != mode:
        path.chmod(allowed)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """A temporary name that becomes `path` when the block ends well.

    All writers use the same temporary name under a lock, so a killed writer's file is removed.
    """
    temporary, lock = (path.with_name(f".{path.name}.{kind}") for kind in ("tmp", "lock"))
    with FileLock(lock):
        try:
            temporary.unlink(missing_ok=True)
            yield temporary
            _flush(temporary)
            temporary.replace(path)
            _flush(path.parent)
        finally:
            temporary.unlink(missing_ok=True)
            lock.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    """Otherwise a power cut can keep a rename and lose the bytes."""
    is_folder = path.is_dir()
    try:
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        if not is_folder:  # not every file system can flush a folder
            raise


def read_marker(path: Path) -> dict[str, Any]:
    """The JSON file that describes a finished folder."""
    if not path.is_file():  # a link to a device would never end
        raise InputError(f"{path}: no such file")
    try:
        marker = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read ({first_line(error)})") from error
    version = marker.get("format_version") if isinstance(marker, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path}: format version {version} needs a newer miaforge")
    files = marker.get("files") if version == FORMAT_VERSION else None
    if not isinstance(files, list) or not all(isinstance(name, str) for name in files):
        raise InputError(f"{path}: not a file that miaforge wrote")
    return dict(marker)


class Output:
    """A folder under construction, in a hidden work folder beside its final place.

    Write the result under `staging` and call `commit`. Files under `checkpoints` survive a
    failure, so that the same command can resume.
    """

    def __init__(self, path: PathLike, marker_name: str, force: bool) -> None:
        self.shown = Path(path)
        self.path = self.shown.expanduser().resolve()
        if self.path == Path.cwd() or os.path.ismount(self.path):
            raise InputError(f"-o cannot replace {self.path}; name a new folder inside it")
        self._marker_name, self._force = marker_name, force
        self._work = self.path.with_name(f".{self.path.name}.partial")
        self._previous = self._work / "previous"
        self.staging = self._work / "staging"
        self.scratch = self._work / "scratch"
        self.checkpoints = self._work / "checkpoints"
        self._lock = FileLock(self._work / "lock", timeout=0)
        self._existing: dict[str, Any] | None = None
        self._finished = False

    def __enter__(self) -> "Output":
        # A stranger's archive can bring a work folder along.
        if any(path.is_symlink() for path in (self._work, *self._work.glob("*"))):
            raise InputError(f"{self._work} holds a link, which miaforge did not make; remove it")
        try:
            self._work.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise MiaforgeError(f"another process is writing {self.shown}") from None
        except OSError as error:
            raise InputError(f"cannot write {self.shown}: {error.strerror}") from error
        try:
            self._settle_replacement()
            self._existing = self._read_existing()
            self._clear()
            for folder in (self.staging, self.scratch, self.checkpoints):
                folder.mkdir(exist_ok=True)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._clear()
        resumable = not self._finished and any(self.checkpoints.glob("*"))
        if not resumable and not self._previous.exists():
            shutil.rmtree(self.checkpoints, ignore_errors=True)
            # The lock goes last, since another run may start once it is gone.
            with suppress(OSError):
                (self._work / "lock").unlink()
                self._work.rmdir()
        self._lock.release()

    def holds(self, identity: Mapping[str, Any]) -> bool:
        """Whether finished work with these marker fields is there. Refuses any other work."""
        if self._existing is None or self._force:
            return False
        for field, value in json.loads(json.dumps(identity)).items():
            if self._existing.get(field) != value:
                raise different_work(self.shown, f"{field} changed")
        return all((self.path / name).is_file() for name in self._existing["files"])

    def commit(self, marker: Mapping[str, Any]) -> None:
        """Write the marker, with the list of staged files, and move the folder into place."""
        stored = {"format_version": FORMAT_VERSION, **marker, "files": _files(self.staging)}
        text = json.dumps(stored, indent=1, ensure_ascii=False, allow_nan=False)
        (self.staging / self._marker_name).write_text(text + "\n", encoding="utf-8")
        for path in (*self.staging.rglob("*"), self.staging):
            _flush(path)
        if self._existing is not None:
            self.path.rename(self._previous)
        elif self.path.exists():
            self.path.rmdir()
        self.staging.rename(self.path)
        _flush(self.path.parent)
        self._settle_replacement()
        self._finished = True

    def _read_existing(self) -> dict[str, Any] | None:
        marker = self.path / self._marker_name
        if marker.is_file():
            return read_marker(marker)
        if self.path.is_file() or any(self.path.glob("*")):
            raise InputError(
                f"{self.shown} exists and has no {self._marker_name}, so it is not replaced, "
                "even with --force; choose another -o"
            )
        return None

    def _settle_replacement(self) -> None:
        """Finish or undo a swap, perhaps an interrupted one. The user's own files move across."""
        if not self._previous.exists():
            return
        if not self.path.exists():
            self._previous.rename(self.path)
            return
        ours = {self._marker_name, *read_marker(self._previous / self._marker_name)["files"]}
        # Whole folders first, which keeps their empty ones: git needs some of those.
        foreign = {path.name for path in self._previous.iterdir()}
        foreign -= {name.partition("/")[0] for name in ours}
        for name in foreign:
            if not os.path.lexists(self.path / name):
                (self._previous / name).rename(self.path / name)
        for name in set(_files(self._previous)) - ours:
            target = self.path / name
            if target.parent.resolve() != target.parent:
                raise InputError(f"{target.parent} is a link; move {self._previous / name} away")
            while os.path.lexists(target):
                target = target.with_name(f"{target.name}.old")
            target.parent.mkdir(parents=True, exist_ok=True)
            (self._previous / name).rename(target)
        self.scratch.mkdir(exist_ok=True)
        self._previous.rename(self.scratch / "replaced")

    def _clear(self) -> None:
        for folder in (self.staging, self.scratch):
            shutil.rmtree(folder, ignore_errors=True)


def _files(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in paths)
