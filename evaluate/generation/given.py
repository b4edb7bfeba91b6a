"""Samples made elsewhere (--generations), which stand in for a model."""

import ast
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from miaforge.core.errors import InputError
from miaforge.core.hashing import fingerprint
from miaforge.core.options import PathLike
from miaforge.core.readers.columns import column_key, find_column
from miaforge.core.readers.records import read_records
from miaforge.core.readers.sources import find_sources
from miaforge.core.readers.tables import as_name
from miaforge.core.runs import GENERATIONS_FILE, RUN_FILE
from miaforge.evaluate.generation.outcomes import REASONS, judged
from miaforge.evaluate.generation.prompts import Prompting, split
from miaforge.evaluate.generation.requests import Continuations, Replies
from miaforge.evaluate.generation.sampler import Sampler
from miaforge.evaluate.inputs.rows import Data
from miaforge.evaluate.models.model import Model
from miaforge.evaluate.models.samples import OK, Sample
from miaforge.evaluate.values import Passage, UnscorableError

POOL_SETTINGS = ("temperature", "top_p", "top_k", "prefix", "max_tokens")
_COLUMNS = ("id", "generations", "subset", "model", "suffix", "outcomes", *POOL_SETTINGS)


def settings_of(request: Continuations) -> dict[str, Any]:
    values = (*request.decoding, request.prefix, request.max_tokens)
    return dict(zip(POOL_SETTINGS, values, strict=True))


@dataclass(frozen=True)
class _Entry:
    samples: list[Sample]
    settings: dict[str, float | None]  # those that the file states
    suffix: str | None

    def serves(self, request: Continuations) -> bool:
        wanted = settings_of(request)
        is_greedy = self.settings.get("temperature") == 0
        if is_greedy != (wanted["temperature"] == 0):
            return False
        return all(wanted[name] == value for name, value in self.settings.items())


class Generations:
    """One model's samples for the rows of a run."""

    def __init__(self, file: PathLike, data: Data, model: str | None) -> None:
        if Path(file, RUN_FILE).is_file():
            file = Path(file, GENERATIONS_FILE)
        self._file = str(file)
        records = list(self._records(file))
        models = {record.get("model") for _, record in records} - {None}
        if len(models) > 1 and model not in models:
            raise InputError(f"{file} has {', '.join(sorted(models))}; choose one with --model")
        self.model = model or next(iter(models), "generations")
        of_model = [item for item in records if len(models) < 2 or item[1].get("model") == model]
        self.entries = self._by_passage(of_model, data)
        listed = sorted([*passage[:2], repr(entries)] for passage, entries in self.entries.items())
        self.sha256 = fingerprint(listed)

    def most_samples(self, request: Continuations) -> int:
        """Of any row, under the request's settings."""
        entries = (
            entry for of_row in self.entries.values() for entry in of_row if entry.serves(request)
        )
        return max((len(entry.samples) for entry in entries), default=0)

    def _records(self, file: PathLike) -> Any:
        names, found = None, {}
        for source in find_sources(file):
            for place, record in read_records(source, set(map(column_key, _COLUMNS))):
                if tuple(record) != names:
                    names = tuple(record)
                    found = {name: find_column(names, place, name, None) for name in _COLUMNS}
                for name in ("id", "generations"):
                    if found[name] is None:
                        raise InputError(f"{place}: no {name!r} column")
                yield place, {name: record[column] for name, column in found.items() if column}

    def _by_passage(self, records: list[Any], data: Data) -> dict[Passage, list[_Entry]]:
        rows: dict[tuple[str | None, str], set[int]] = defaultdict(set)
        for subset in data.subsets:
            for row_id, index in zip(subset.rows["id"].to_pylist(), subset.passages, strict=True):
                rows[subset.name, row_id].add(index)
                rows[None, row_id].add(index)
        entries: dict[Passage, list[_Entry]] = defaultdict(list)
        places: dict[object, str] = {}
        for place, record in records:
            row = as_name(record.get("subset")), as_name(record["id"]) or ""
            if len(rows.get(row, ())) > 1:
                raise InputError(f"{place}: id {row[1]!r} names several texts; add `subset`")
            for index in rows.get(row, ()):
                entry, passage = _entry(place, record), data.passages[index]
                key = row, str(entry.settings), entry.suffix
                if places.setdefault(key, place) != place:
                    raise InputError(f"{place}: id {row[1]!r} is already used at {places[key]}")
                if entry.suffix and entry.suffix not in passage.text:
                    raise InputError(f"{place}: its suffix is not in the text of row {row[1]!r}")
                entries[passage].append(entry)
        if not entries:
            example = data.subsets[0].rows["id"][0]
            raise InputError(f"{self._file}: no id is among the rows', such as '{example}'")
        return entries


class GivenSampler(Sampler):
    def __init__(self, model: Model, generations: Generations) -> None:
        super().__init__(model, Prompting(), 0)
        self._entries = generations.entries

    def replies(self, requests: Sequence[Replies]) -> list[Any]:
        raise InputError("an attack asks the model questions, which --generations cannot answer")

    def _continue(self, requests: list[Continuations]) -> dict[Continuations, Any]:
        pools: dict[Continuations, Any] = {}
        for request in requests:
            try:
                pools[request] = self._pool(request)
            except UnscorableError as reason:
                pools[request] = reason
        # Another tool's samples may be a chat model's. A run's own file is judged already.
        unjudged = [
            request
            for request, pool in pools.items()
            if isinstance(pool, tuple)
            and not any(entry.suffix for entry in self._entries[request.passage])
        ]
        self._finish(pools, unjudged)
        return pools

    def _pool(self, request: Continuations) -> tuple[str, list[Sample]]:
        passage = request.passage
        prefix, rest = split(passage, request.prefix, request.longer_suffix)
        entries = [
            candidate for candidate in self._entries.get(passage, ()) if candidate.serves(request)
        ]
        # Attacks that place the odd word differently have an entry each.
        entry = max(entries, key=lambda candidate: candidate.suffix == rest.strip(), default=None)
        if entry is None or not entry.samples:
            raise UnscorableError(REASONS["absent"])
        if entry.suffix:  # a run's own file, whose samples are judged already
            suffix, samples = entry.suffix, entry.samples
        else:
            suffix = rest.strip()
            samples = [judged(sample, True, prefix, suffix) for sample in entry.samples]
        return suffix, samples


def _entry(place: str, record: dict[str, Any]) -> _Entry:
    texts = _as_list(place, record["generations"])
    outcomes = _as_list(place, record.get("outcomes")) or [None] * len(texts)
    if len(outcomes) != len(texts) or not {*outcomes} <= {None, OK, *REASONS}:
        raise InputError(f"{place}: `outcomes` must give one of ok, {', '.join(REASONS)} for each")
    samples = [
        Sample(text or "", outcome or ("absent" if text is None else OK))
        for text, outcome in zip(texts, outcomes, strict=True)
    ]
    try:
        stated = {name: as_name(record[name]) for name in POOL_SETTINGS if name in record}
        # An empty `max_tokens` is a setting: the suffix's length.
        settings = {
            name: value and float(value)
            for name, value in stated.items()
            if (value or name == "max_tokens") and not (name == "prefix" and _is_text(value))
        }
    except ValueError as error:
        raise InputError(f"{place}: a sampling setting is not a number") from error
    return _Entry(samples, settings, as_name(record.get("suffix")))  # type: ignore[arg-type]


def _is_text(value: str | None) -> bool:
    """Other tools store the prompt itself under `prefix`."""
    return not (value or "").replace(".", "", 1).isdecimal()


def _as_list(place: str, value: Any) -> list[str | None]:
    """A spreadsheet's cell holds a list as JSON, or as pandas prints one."""
    if isinstance(value, str):
        for parse in (json.loads, ast.literal_eval):
            try:
                value = parse(value or "[]")
                break
            except (ValueError, SyntaxError, RecursionError, MemoryError):
                continue
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(text, str | None) for text in value):
        raise InputError(f"{place}: {value!r:.60} is not a list of texts")
    return [text and text.encode(errors="replace").decode() for text in value]
