"""What the page says of an audit: its conclusion, its documents, and what the model reproduces."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import orjson

from miaforge.core.phrases import counted
from miaforge.core.runs import AUDIT_METHOD, DOCUMENTS_FILE, REPRODUCED_FILE, Run
from miaforge.evaluate.report.reading import csv_rows
from miaforge.evaluate.report.statement import Statement
from miaforge.evaluate.report.tables import Table
from miaforge.evaluate.report.text import percent, printable, showable

_HEADLINES = {
    "trained": ("signal", "Evidence that the model was trained on some of these documents"),
    "reproduces": ("signal", "The model reproduces passages of these documents"),
    "no evidence": ("chance", "No evidence that the model was trained on these documents"),
    "withheld": ("doubtful", "No conclusion about these documents"),
}
REPRODUCES_ONLY = "No conclusion from the comparison, but the model reproduces passages"
_MOST_MARKED, _MOST_UNMARKED = 60, 20  # strips
_MOST_QUOTES = 5  # of a document
_QUOTED_CHARACTERS = 600
_NARROWEST_MARK = 0.6  # percent of a strip; a passage of a book would be too thin to see
_ALL_TRIED = 0.99  # of a document; white space at its end is not counted
_LIKELY, _POSSIBLE = 0.5, 0.05


class Mark(NamedTuple):
    """A reproduced passage. `left` and `width` are in percent of its strip."""

    left: float
    width: float
    strength: str
    about: str
    quote: str


@dataclass(frozen=True)
class Strip:
    name: str
    about: str
    marks: list[Mark]
    quotes: list[Mark]


@dataclass(frozen=True)
class Strips:
    """An audit's documents, those with the most reproduced text first."""

    shown: list[Strip]
    left_out: int
    by_samples: bool


def audit_statement(audit: dict[str, Any], level: float, audits: int) -> Statement:
    """The opening for `audit` of run.json, on a page that shows `audits` of them."""
    if audit.get("method") != AUDIT_METHOD:
        return _outdated(audit["conclusion"], audit["statement"])
    standing, headline = _HEADLINES.get(audit["conclusion"], _HEADLINES["withheld"])
    sentences = [audit["statement"]]
    if audit["conclusion"] == "withheld" and audit.get("extraction", {}).get("passages"):
        headline = REPRODUCES_ONLY
    if audit["conclusion"] == "trained" and audits > 1 and audit["p_value"] * audits >= level:
        standing, headline = "doubtful", "Weak evidence of training, among several audits"
        sentences.append(f"As one of {audits} audits, it would need p below {level / audits:.2g}.")
    return Statement(standing, headline, sentences)


def suspect_documents(run: Run) -> Iterator[Table]:
    """The table of an audit that compared its suspects with unseen documents."""
    documents = suspect_rows(run)
    if not documents or "percentile" not in documents[0]:
        return
    header = ["Document", "Passages", "Percentile"]
    rows: list[list[Any]] = [
        [row["document"], int(row["passages"]), float(row["percentile"] or "nan")]
        for row in documents
    ]
    note = (
        f"{counted(len(rows), 'document')}, each with the share of unseen documents that score "
        "lower. One unseen document in twenty lies above 95, so a percentile ranks suspects and "
        "proves nothing alone."
    )
    if "score" in documents[0]:
        header += ["Score", "Stands out"]
        for row, document in zip(rows, documents, strict=True):
            row += [
                float(document["score"] or "nan"),
                "yes" if document["stands_out"] == "1" else "",
            ]
        note += " Scores are in standard deviations of the unseen documents."
    yield Table("Suspect documents", header, rows, note)


def strips_of(run: Run) -> Strips | None:
    """None if extraction did not run, or only added an empty result to a comparison."""
    if "audit" not in run.info or REPRODUCED_FILE not in run.info["files"]:
        return None
    by_samples = run.info["audit"]["extraction"]["by"] == "samples"
    with (run.path / REPRODUCED_FILE).open("rb") as lines:
        by_document = groupby(map(orjson.loads, lines), itemgetter("document"))
        marked = [_marked(name, list(passages), by_samples) for name, passages in by_document]
    if not marked and run.metric_rows:
        return None
    marked.sort(key=itemgetter(0), reverse=True)
    documents = suspect_rows(run)
    unmarked = [row for row in documents if not float(row["reproduced_share"])]
    shown = [strip for _, strip in marked[:_MOST_MARKED]]
    shown += map(_unmarked, unmarked[:_MOST_UNMARKED])
    return Strips(shown, len(documents) - len(shown), by_samples)


def _outdated(conclusion: str, statement: str) -> Statement:
    sentences = [
        "This audit was made by an earlier method. It had no fluency baseline, counted near "
        "copies as independent, and could miss a partly memorised set. Run it again before "
        "citing it.",
        f"It concluded: {statement}",
    ]
    headline = f"An earlier method concluded “{printable(conclusion)}”, without today's checks"
    return Statement("doubtful", headline, sentences)


def suspect_rows(run: Run) -> list[dict[str, str]]:
    """The suspects' rows of documents.csv, or none if the run is no audit."""
    if "audit" not in run.info or DOCUMENTS_FILE not in run.info["files"]:
        return []
    return [row for row in csv_rows(run.path / DOCUMENTS_FILE) if row["set"] == "suspect"]


def _marked(name: str, passages: list[dict[str, Any]], by_samples: bool) -> tuple[int, Strip]:
    """The strip, after how many of its characters are reproduced."""
    length = max(int(passages[0]["characters"]), 1)
    sizes = [int(passage["end"]) - int(passage["start"]) for passage in passages]
    marks = [_mark(passage, length, by_samples) for passage in passages]
    longest = sorted(range(len(marks)), key=sizes.__getitem__, reverse=True)[:_MOST_QUOTES]
    about = (
        f"{percent(sum(sizes) / length)} of {length:,} characters, in "
        f"{counted(len(marks), 'passage')}"
    )
    return sum(sizes), Strip(printable(name), about, marks, [marks[at] for at in sorted(longest)])


def _unmarked(row: dict[str, str]) -> Strip:
    size = f"{int(row['characters']):,} characters"
    share = float(row["examined_share"])
    if share == 0:
        about = f"{size}, not tried"
    elif share < _ALL_TRIED:
        about = f"nothing in the {percent(share)} of {size} that was tried"
    else:
        about = f"nothing in {size}"
    return Strip(printable(row["document"]), about, [], [])


def _mark(passage: dict[str, Any], length: int, by_samples: bool) -> Mark:
    start, end, probability = int(passage["start"]), int(passage["end"]), passage["probability"]
    width = max(100 * (end - start) / length, _NARROWEST_MARK)
    strength = (
        "likely" if probability >= _LIKELY else "possible" if probability >= _POSSIBLE else "rare"
    )
    chance = f"probability up to {percent(probability)}"
    if by_samples:
        chance = f"in the likeliest continuation, and {probability:.0%} of samples"
    quote = showable(passage["text"]).strip()
    if len(quote) > _QUOTED_CHARACTERS:
        quote = f"{quote[: _QUOTED_CHARACTERS * 3 // 4]} […] {quote[-_QUOTED_CHARACTERS // 4 :]}"
    about = f"Characters {start:,} to {end:,} · {chance}"
    return Mark(min(100 * start / length, 100 - width), width, strength, about, quote)
