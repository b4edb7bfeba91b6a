"""Run folders from made-up scores and the real metrics, for the report's benchmark and tests."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from miaforge.core.output import Output
from miaforge.core.runs import RUN_FILE, SCORE_SCHEMA, Run, load_run, score_writer, write_metrics
from miaforge.evaluate.scoring.metrics import metric_rows


@dataclass
class Cell:
    scores: dict[str, np.ndarray]  # by attack
    labels: np.ndarray | None
    blind: np.ndarray | None = None
    groups: list[str] | None = None
    subset: str = "default"
    model: str = "target"
    verdict: str = "inconclusive"
    labels_hold: str = "yes"
    fluency: str = "checked"  # with an AUROC of exactly 0.5
    fitted: tuple[str, ...] = ()  # the attacks that learnt from the labels
    random_labels: str = ""


def write_synthetic_run(folder: Path, cells: Iterable[Cell], files=None, **info) -> Run:
    metrics, validity, roles = [], {}, {}
    with Output(folder, RUN_FILE, force=True) as output:
        with score_writer(output.staging) as writer:
            for cell in cells:
                scores = np.array(list(cell.scores.values()), float)
                groups = cell.groups or [f"{cell.subset}-{row}" for row in range(scores.shape[1])]
                writer.write_table(_score_table(cell, scores, groups))
                roles[cell.model] = "control" if cell.labels_hold == "control" else "target"
                validity[cell.subset] = {"verdict": cell.verdict, "summary": "Made-up scores."}
                if cell.labels is not None:
                    metrics += _metrics(cell, scores, groups)
        if metrics:
            write_metrics(output.staging, metrics)
        for name, text in (files or {}).items():
            (output.staging / name).write_text(text, encoding="utf-8")
        described = {
            "data": "synthetic",
            "subsets": dict.fromkeys(validity, "0" * 64),
            "revisions": dict.fromkeys(roles, "0" * 40),
            "validity": validity,
            "options": {"seed": 0, "tune": False},
            "models": [{"name": name, "role": role} for name, role in roles.items()],
        }
        output.commit({**described, **info})
    return load_run(folder)


def _score_table(cell: Cell, scores: np.ndarray, groups: list[str]) -> pa.Table:
    attacks, rows = np.indices(scores.shape).reshape(2, -1)
    names, flat = pa.array(groups).take(rows), scores.ravel()
    columns = {
        "subset": pa.repeat(cell.subset, len(flat)),
        "id": pa.array(rows).cast(pa.string()),
        "label": pa.nulls(len(flat)) if cell.labels is None else cell.labels[rows].astype(int),
        "model": pa.repeat(cell.model, len(flat)),
        "attack": pa.array(list(cell.scores)).take(attacks),
        "score": pa.array(flat, mask=np.isnan(flat)),
        "reason": pa.nulls(len(flat)),
        "truncated": pa.repeat(False, len(flat)),
        "group": names,
    }
    return pa.table(columns, schema=SCORE_SCHEMA)


def _metrics(cell: Cell, scores: np.ndarray, groups: list[str]) -> list[dict]:
    names = {name: getattr(cell, name) for name in ("subset", "model", "verdict", "labels_hold")}
    names.update(fluency=cell.fluency, fluency_auroc=0.5, random_labels=cell.random_labels)
    fitted = [attack in cell.fitted for attack in cell.scores]
    figures = metric_rows(scores, cell.labels, groups, cell.blind, fitted)
    for row in figures:
        row.update(fluency_margin=row["auroc"] - 0.5, fluency_margin_low=row["auroc_low"] - 0.5)
    return [
        {**names, "attack": attack, **own, "truncated": 0, "settings": json.dumps({})}
        for attack, own in zip(cell.scores, figures, strict=True)
    ]
