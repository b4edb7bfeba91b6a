"""A benchmark in the layouts that other tools read."""

import filecmp
import os
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from miaforge.builders.exporting import FILE_WRITERS, WRITERS
from miaforge.core.console import notify
from miaforge.core.declaring import BenchmarkArgument, ForceOption, Option, takes
from miaforge.core.errors import InputError, different_work, unknown
from miaforge.core.options import Names, PathLike, select_subsets
from miaforge.core.output import Output, atomic_file
from miaforge.core.published import open_benchmark

_EXPORT_MARKER = ".miaforge-export.json"


@dataclass(frozen=True)
class ExportOptions(ForceOption):
    benchmark: BenchmarkArgument
    output: Annotated[
        PathLike | None,
        Option("A folder, or a .jsonl or .csv file for one subset.", shown_default="NAME-FORMAT"),
    ] = None
    _: KW_ONLY
    format: Annotated[str, Option("wikimia (JSONL), mimir, csv, or messages for a chat trainer.")]
    subsets: Annotated[Names | None, Option("Only the subsets that match these globs: A,B.")] = None


@takes(ExportOptions)
def export_benchmark(options: ExportOptions) -> Path:
    """Write a benchmark's scored rows in another tool's layout, and return where."""
    format, force = options.format, options.force
    layout = "wikimia" if format.lower() == "jsonl" else format.lower()
    if layout not in WRITERS:
        raise unknown("format", format, WRITERS)
    source = open_benchmark(options.benchmark)
    chosen = select_subsets(source.subsets, options.subsets)
    name = Path(os.path.realpath(options.benchmark)).name
    target = Path(options.output or f"{name}-{layout}").expanduser()
    if not source.manifest.redistributable:
        notify("This benchmark's text may not be republished; its README.md says why.")

    if target.suffix.lower() in (".jsonl", ".csv"):
        if not (write := FILE_WRITERS.get((layout, target.suffix.lower()))):
            raise InputError(f"{target}: format {layout} is not written as a {target.suffix} file")
        if len(chosen) != 1:
            raise InputError(f"{target} holds one subset: name a folder, or pass --subsets")
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(target) as file:
            write(source.rows(chosen[0]), file)
            if target.exists() and not force and not filecmp.cmp(file, target, shallow=False):
                raise different_work(target)
        return target
    hashes = {subset: source.manifest.subsets[subset].sha256 for subset in chosen}
    identity = {"format": layout, "subsets": hashes}
    with Output(target, _EXPORT_MARKER, force) as folder:
        if not folder.holds(identity):
            for subset in chosen:
                WRITERS[layout](source.rows(subset), folder.staging, subset)
            folder.commit(identity)
    return target
