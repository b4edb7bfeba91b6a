"""How a run was made, from its run.json."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from miaforge.core.runs import Run
from miaforge.evaluate.report.tables import Table
from miaforge.evaluate.report.text import listed, showable, shown

Facts = list[tuple[str, str]]


def repeating(run: Run) -> Facts:
    """The texts that a reader copies to repeat the run."""
    texts = {
        "Command": run.info.get("command"),
        "Study file": (run.info.get("study") or {}).get("file"),
    }
    return [(name, showable(str(text))) for name, text in texts.items() if text]


def facts_of(run: Run) -> Facts:
    info = run.info
    study = info.get("study") or {}
    subsets = info.get("subsets") or {}
    facts = {
        "Study": study and {"name": study.get("name"), "cells": study.get("cells")},
        "Data": info.get("data"),
        "Subsets": f"{len(subsets):,}: {listed(subsets)}" if len(subsets) > 1 else None,
        "Content hash": next(iter(subsets.values())) if len(subsets) == 1 else None,
        "Labels": _labels(run),
        **{f"Built: {name}": "; then ".join(steps) for name, steps in _of(info, "built")},
        **{f"Planted: {name}": settings for name, settings in _of(info, "planted")},
        "Attacks": info.get("attacks"),
        "Skipped attacks": info.get("skipped_attacks"),
        "Fluency model": info.get("fluency_model"),
        "Inputs": info.get("inputs"),
        "Options": info.get("options"),
        "Audit": info.get("audit_settings"),
        "Audit's tests": _without(info.get("audit") or {}, "statement"),
        "Versions": {"miaforge": info.get("miaforge_version"), **(info.get("versions") or {})},
        "Seconds": info.get("seconds"),
    }
    models = [
        (
            f"{str(model.get('role', 'target')).capitalize()} model",
            {"name": model.get("name"), **_without(model, "role", "vocabulary")},
        )
        for model in info.get("models") or ()
    ]
    worded = ((name, _words(value)) for name, value in (*facts.items(), *models))
    return [(shown(name), words) for name, words in worded if words]


def failed_parts(run: Run) -> Iterator[Table]:
    if failed := (run.info.get("study") or {}).get("failed"):
        keys = ("benchmark", "model", "attack", "error")
        rows = [[str(part.get(key) or "") for key in keys] for part in failed]
        yield Table("Failed parts of the study", [key.capitalize() for key in keys], rows)


def _labels(run: Run) -> str | None:
    """A benchmark cannot know of a model that was planted on it later."""
    planted = run.info.get("planted") or {}
    rows = [row for row in run.metric_rows if row["labels_hold"] != "control"]
    if rows and all(row["labels_hold"] == "yes" and row["model"] in planted for row in rows):
        return f"They hold for {listed(planted)}, which miaforge trained on the members alone."
    return (run.info.get("labels_hold_for") or {}).get("statement")


def _of(info: Mapping[str, Any], field: str) -> Iterable[tuple[str, Any]]:
    return (info.get(field) or {}).items()


def _without(fields: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in keys}


def _words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(filter(None, (_field(*pair) for pair in value.items())))
    if isinstance(value, list | tuple):
        return listed(map(_words, value))
    return shown(value, "g")


def _field(name: str, value: Any) -> str:
    words = _words(value)
    if isinstance(value, dict) and words:
        return f"{shown(name)} ({words})"
    if isinstance(value, dict) and name != "shots":
        return shown(name)  # such as an attack that has no settings
    return f"{shown(name)}: {words}" if words else ""
