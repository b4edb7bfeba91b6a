"""The files that only an audit's run folder has (docs/audit.md)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from miaforge.core.roc import Floats
from miaforge.core.runs import REPRODUCED_FILE, SCORE_SCHEMA
from miaforge.evaluate.audit.comparison.passages import Passages
from miaforge.evaluate.audit.findings import AuditFindings


def documents_table(
    findings: AuditFindings, unseen_names: Sequence[str] = (), passages: Passages | None = None
) -> pa.Table:
    """A row for each document: the suspects, then the unseen, each with the likeliest first."""
    suspects, count = len(findings.names), len(findings.names) + len(unseen_names)
    columns: dict[str, Any] = {
        "set": ["suspect"] * suspects + ["unseen"] * len(unseen_names),
        "document": [*findings.names, *unseen_names],
    }
    sort_keys = [("set", "ascending")]
    if findings.comparison and passages:
        ranks = findings.comparison.ranks
        columns |= {
            "passages": np.bincount(passages.documents, minlength=count),
            "percentile": _optional(ranks.percentiles.round(1), count),
            "score": _optional(ranks.scores.round(8), count),
            "q_value": _optional(ranks.q_values, count),
            "stands_out": findings.comparison.stands_out.astype(np.int64),
        }
        sort_keys.append(("score", "descending"))
    if scan := findings.scan:
        reproduced, probabilities = np.zeros(suspects), np.full(suspects, np.nan)
        for document, start, end, probability in scan.passages:
            reproduced[document] += end - start
            probabilities[document] = np.fmax(probabilities[document], probability)
        lengths = np.maximum(findings.lengths, 1)
        columns |= {
            "characters": [*findings.lengths, *(None for _ in unseen_names)],
            "examined_share": _optional((scan.examined / lengths).round(4), count),
            "reproduced_share": _optional((reproduced / lengths).round(6), count),
            "probability": _optional(probabilities, count),
        }
        sort_keys.append(("reproduced_share", "descending"))
    return pa.table(columns).sort_by(sort_keys)


def write_reproduced(findings: AuditFindings, folder: Path) -> None:
    if not findings.scan:
        return
    with (folder / REPRODUCED_FILE).open("wb") as file:
        for document, start, end, probability in findings.scan.passages:
            record = {
                "document": findings.names[document],
                "characters": findings.lengths[document],
                "start": start,
                "end": end,
                "probability": probability,
                "text": findings.texts[document][start:end],
            }
            file.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))


def extraction_scores(findings: AuditFindings, model: str) -> pa.Table:
    """scores.parquet of an audit without unseen documents: each one's likeliest window.

    A document that has none is left out, since the audit's statement accounts for it.
    """
    best = findings.scan.best if findings.scan else ()
    rows = [
        {
            "subset": "default",
            "id": name,
            "model": model,
            "attack": "extraction",
            "score": score,
            "truncated": False,
            "group": name,
        }
        for name, score in zip(findings.names, best, strict=True)
        if not np.isnan(score)
    ]
    return pa.Table.from_pylist(rows, SCORE_SCHEMA)


def _optional(values: Floats, count: int) -> pa.Array:
    """With nulls for NaN, and for the rows that the values do not reach."""
    padded = np.concatenate([values, np.full(count - len(values), np.nan)])
    return pa.array(padded, mask=np.isnan(padded))
