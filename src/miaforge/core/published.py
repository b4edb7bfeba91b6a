"""Published benchmarks, fetched into the Hub client's cache."""

import json
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydantic import ValidationError

from miaforge.core.benchmark import MANIFEST, Benchmark, load_benchmark
from miaforge.core.console import notify, progress
from miaforge.core.errors import InputError
from miaforge.core.manifest import Stored, Version
from miaforge.core.options import PathLike
from miaforge.core.readers.sources import HUB_ID, could_be_hub_id

UNFINISHED = "unfinished-upload.json"
_DOWNLOADS_AT_ONCE = 8


class Unfinished(Stored):
    """Stands in place of the manifest while a version is uploaded in several commits."""

    uploading: Version
    last_version: Version | None
    hashes: list[str]  # of the files that miaforge put there, or is about to

    @classmethod
    def read(cls, file: Path) -> "Unfinished | None":
        """None for another program's file of this name."""
        try:
            return cls.model_validate_json(file.read_bytes())
        except ValidationError:
            return None


def fetch_benchmark(
    spec: str, need_text: bool = True, also: Iterable[str] = ()
) -> Benchmark | None:
    """The folder of `org/name[@version]`, or None if that is not a published benchmark.

    Rows are compared with the manifest when they arrive, and again whenever they are read.
    `also` names files that have no hash, and may be absent.
    """
    address = HUB_ID.fullmatch(spec)
    if not address or not could_be_hub_id(spec) or spec.startswith("."):
        return None
    from miaforge.core import hub

    repo = address["repo"]
    file = _manifest_file(repo, address["revision"])
    if file is None or not is_manifest(file.read_bytes()):
        return None
    benchmark = load_benchmark(file.parent)
    if need_text:
        benchmark.require_text(spec)
    commit = file.parent.name  # the cache names a snapshot by its commit
    for name in also:
        hub.download_if_present(repo, commit, name)
    wanted = [*benchmark.data_files, *benchmark.manifest.file_sha256]
    absent = [name for name in wanted if not (benchmark.path / name).is_file()]
    with (
        ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool,
        progress("Downloading", len(absent), "file") as bar,
    ):
        for _ in pool.map(lambda name: hub.download(repo, commit, name), absent):
            bar.update()
    if faults := list(benchmark.faults(sorted({*absent, *benchmark.manifest.file_sha256}))):
        raise InputError(f"{spec} does not match its manifest: {faults[0]}")
    return benchmark


def _manifest_file(repo: str, revision: str | None) -> Path | None:
    """During an upload, a repository's bare name still means its last whole version."""
    from miaforge.core import hub

    if manifest := hub.download_if_present(repo, revision, MANIFEST):
        return manifest
    record = hub.download_if_present(repo, revision, UNFINISHED)
    if not (unfinished := record and Unfinished.read(record)):
        return None
    state = f"version {unfinished.uploading} of {repo} is only partly uploaded"
    if revision is not None or unfinished.last_version is None:
        raise InputError(f"{state}; its author can finish it by repeating `miaforge publish`")
    notify(f"Using version {unfinished.last_version}, as {state}")
    return hub.download(repo, unfinished.last_version, MANIFEST)


def find_benchmark(data: object) -> Benchmark | None:
    """The folder or published version that DATA names, or None for plain files and tables."""
    if isinstance(data, str | os.PathLike) and (Path(data).expanduser() / MANIFEST).exists():
        return load_benchmark(data)
    return fetch_benchmark(data) if isinstance(data, str) else None


def open_benchmark(spec: PathLike, need_text: bool = True, also: Iterable[str] = ()) -> Benchmark:
    """A benchmark folder or a published version."""
    fetched = fetch_benchmark(spec, need_text, also) if isinstance(spec, str) else None
    return fetched or load_benchmark(spec)


def is_manifest(content: bytes) -> bool:
    """Other tools also write files named manifest.json."""
    try:
        marker = json.loads(content)
    except (ValueError, RecursionError):
        return False
    return isinstance(marker, dict) and {"format_version", "miaforge_version"} <= marker.keys()
