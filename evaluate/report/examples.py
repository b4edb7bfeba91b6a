"""Example texts, cut into marked and plain pieces."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

from miaforge.core.runs import EXAMPLES_FILE, Run
from miaforge.evaluate.report.text import printable, showable, shown

_MOST_CHARACTERS, _MOST_LEAD, _MOST_IN_CELL = 1500, 400, 12
ExampleKey = tuple[str, str, str]  # subset, model and attack


@dataclass(frozen=True)
class Example:
    id: str
    label: int | None
    score: str
    regenerated: bool
    lead: str
    pieces: list[tuple[str, bool]]  # text, and whether it is marked
    generation: str


def examples_of(run: Run) -> dict[ExampleKey, list[dict[str, Any]]]:
    grouped: dict[ExampleKey, list[dict[str, Any]]] = {}
    if EXAMPLES_FILE in run.info["files"]:
        for stored in json.loads((run.path / EXAMPLES_FILE).read_bytes()):
            key = stored["subset"], stored["model"], stored["attack"]
            grouped.setdefault(key, []).append(stored)
    return grouped


def marked(stored: Sequence[dict[str, Any]]) -> list[Example]:
    return [_example(example) for example in stored[:_MOST_IN_CELL]]


def in_columns(examples: list[Example], classes: Sequence[str]) -> list[tuple[str, list[Example]]]:
    """A run stores its highest members, highest non-members and lowest members, in that order."""
    groups = [list(same) for _, same in groupby(examples, lambda example: example.label)]
    if [same[0].label for same in groups] != [1, 0, 1]:
        return [("", [example]) for example in examples]
    headings = [f"Highest-scoring {name}" for name in classes] + [f"Lowest-scoring {classes[0]}"]
    return list(zip(headings, groups, strict=True))


def _example(stored: dict[str, Any]) -> Example:
    lead = stored.get("lead") or ""
    return Example(
        id=printable(stored["id"], 60),
        label=stored.get("label"),
        score=shown(stored["score"], ".4g"),
        regenerated=stored["kind"] == "regenerated",
        lead=showable(lead if len(lead) <= _MOST_LEAD else f"…{lead[-_MOST_LEAD:]}"),
        pieces=list(_pieces(stored["text"], stored.get("marks") or ())),
        generation=showable(_cut(stored.get("generation") or "")),
    )


def _pieces(whole: str, marks: Sequence[Sequence[Any]]) -> Iterator[tuple[str, bool]]:
    """Marks may overlap, as the tokens of one character do; the text is still shown once."""
    text = showable(_cut(whole))
    is_marked = [False] * len(text)
    for mark in marks:
        start, end = (min(max(at, 0), _MOST_CHARACTERS, len(text)) for at in mark[:2])
        is_marked[start:end] = [True] * (end - start)
    for marked_piece, same in groupby(zip(is_marked, text, strict=True), itemgetter(0)):
        yield "".join(character for _, character in same), marked_piece


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"
