"""Names of models, resolved to content that cannot change under the name."""

import json
import os
import re
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_128

from miaforge.core.errors import InputError, MiaforgeError
from miaforge.core.hashing import fingerprint
from miaforge.core.options import PathLike
from miaforge.core.output import read_marker
from miaforge.core.receipts import keep_receipt, receipt_note

PLANT_FILE = "plant.json"
ADAPTER_CONFIG = "adapter_config.json"
_WEIGHT_FILES = (".safetensors", ".bin")
_MODEL_FILES = (*_WEIGHT_FILES, ".json", ".model", ".txt", ".jinja", ".py")
_CLOCK_TICK_NS = 2 * 10**9  # FAT has the coarsest
# Those that start from LLaMA 1, whose licence forbade releasing them whole.
_WEIGHT_DIFFERENCE = re.compile(
    r"allenai/(tulu-\d+b|open-instruct-(?!llama2|opt|pythia)[\w.-]+)", re.I
)


@dataclass(frozen=True)
class Checkpoint:
    name: str  # as results show it
    location: str  # a folder or a Hub id
    revision: str  # a commit, or a hash of the weights, configuration and tokenizer
    on_hub: bool = False
    base: "Checkpoint | None" = None  # of a PEFT adapter
    model: Any = field(default=None, compare=False, repr=False)  # already in memory
    tokenizer: Any = field(default=None, compare=False, repr=False)

    @property
    def identity(self) -> str:
        return f"{self.revision}+{self.base.identity}" if self.base else self.revision

    @property
    def pinned(self) -> dict[str, Any]:
        """Arguments for `from_pretrained`."""
        return {"revision": self.revision} if self.on_hub else {}

    @property
    def plant_record(self) -> dict[str, Any]:
        """How `plant` trained this model. It is empty for any other model."""
        file = None if self.on_hub else self.file(PLANT_FILE)
        return read_marker(file) if file else {}

    @cached_property
    def planted_subsets(self) -> list[str]:
        """Hashes of the subsets on whose members `plant` trained this model."""
        record = self.plant_record
        return list(record["subsets"].values()) if record else []

    @cached_property
    def named_revision(self) -> str | None:
        """The Hub revision that the user asked for, unless it is what the main branch holds."""
        revision = self.name.partition("@")[2] if self.on_hub else ""
        if revision in ("", "main"):
            return None
        with suppress(MiaforgeError):
            if resolve(f"{self.location}@main").revision == self.revision:
                return None
        return revision

    @property
    def trained_from(self) -> str | None:
        """The identity of an adapter's base, or of the model that `plant` began with."""
        if self.base:
            return self.base.identity
        record = self.plant_record
        return record["base_revision"] if record else None

    def file(self, name: str) -> Path | None:
        """One of the checkpoint's small files, if it has it."""
        if self.on_hub:
            from huggingface_hub import is_offline_mode

            # Offline, a snapshot that has been loaded before is whole.
            with suppress(MiaforgeError) if is_offline_mode() else nullcontext():
                return _hub_file(self.location, self.revision, name)
            return None
        path = Path(self.location, name)
        return path if self.location and path.is_file() else None


def resolve(model: PathLike) -> Checkpoint:
    """A folder, or a Hub id with an optional `@revision`."""
    name = os.fspath(model)
    folder = Path(name).expanduser()
    if folder.is_dir():
        return _with_base(_local(name, folder))
    repo, _, revision = name.partition("@")
    if name.startswith(("/", ".", "~")):
        raise InputError(f"unknown model {name!r}: no such folder")
    if "/" in repo and not revision and folder.parent.is_dir():
        raise InputError(f"unknown model {name!r}: no such folder (for the Hub, add @main)")
    if _WEIGHT_DIFFERENCE.fullmatch(repo):
        raise weight_difference(name)
    config = _hub_file(repo, revision or None, "config.json")
    if config:
        return Checkpoint(name, repo, config.parent.name, on_hub=True)
    if adapter := _hub_file(repo, revision or None, ADAPTER_CONFIG):
        return _with_base(Checkpoint(name, repo, adapter.parent.name, on_hub=True))
    raise InputError(f"unknown model {name!r}: the Hub has no config.json for it")


def _local(name: str, folder: Path) -> Checkpoint:
    if not any((folder / config).is_file() for config in ("config.json", ADAPTER_CONFIG)):
        raise InputError(f"{name}: not a model folder (it has no config.json)")
    files = sorted(file for file in folder.iterdir() if file.suffix in _MODEL_FILES)
    files += sorted(folder.glob("additional_chat_templates/*.jinja"))
    content = fingerprint([(file.name, _file_digest(file)) for file in files])
    # A spreadsheet would read such a name in metrics.csv as a formula.
    return Checkpoint(f"./{name}" if name[:1] in "=+-@" else name, str(folder), content)


def _file_digest(path: Path) -> str:
    """Weights are read once, and then only if the file has changed."""
    if path.suffix not in _WEIGHT_FILES:
        return _read_digest(path)
    before, started = _file_state(path), time.time_ns()
    facts = "weights", str(path.resolve()), str(before)
    if re.fullmatch("[0-9a-f]{32}", known := receipt_note(*facts)):
        return known
    digest = _read_digest(path)
    # A second write within one tick of the file system's clock would leave no trace.
    if started - before.changed > _CLOCK_TICK_NS and _file_state(path) == before:
        keep_receipt(*facts, note=digest)
    return digest


class _FileState(NamedTuple):
    inode: int
    size: int
    modified: int
    changed: int  # which, unlike `modified`, no copying tool can set


def _file_state(path: Path) -> _FileState:
    status = path.stat()
    return _FileState(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _read_digest(path: Path) -> str:
    hasher = xxh3_128()
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def _with_base(checkpoint: Checkpoint) -> Checkpoint:
    config = checkpoint.file(ADAPTER_CONFIG)
    if config is None:
        return checkpoint
    adapter = json.loads(config.read_bytes())
    base = "@".join(filter(None, [adapter["base_model_name_or_path"], adapter.get("revision")]))
    return replace(checkpoint, base=resolve(base))


def _hub_file(repo: str, revision: str | None, name: str) -> Path | None:
    from miaforge.core.hub import download_if_present  # slow to import, and a folder needs none

    return download_if_present(repo, revision, name, "model")


def weight_difference(name: str) -> InputError:
    return InputError(
        f"{name} holds weight differences, which load but score nonsense; recover the model with "
        "`scripts/weights/weight_diff.py recover` from github.com/allenai/open-instruct and "
        "the base model's weights, then pass the recovered folder"
    )
