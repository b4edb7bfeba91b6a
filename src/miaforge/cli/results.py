"""A run's results on the terminal."""

import json
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from miaforge.cli.costs import money, skipped_lines
from miaforge.cli.leakage import print_leakage
from miaforge.cli.printing import figure_or_dash, print_next, print_table, print_wrapped
from miaforge.cli.unscored import print_unscored
from miaforge.core.errors import printable

if TYPE_CHECKING:
    from miaforge.core.runs import Run

_MAX_SUBSETS = 8
_STANDING = {
    "control": " (control: it should be at chance)",
    "stated by user": " (the labels hold, by your word)",
    "not known": " (the labels are not known to hold for this model)",
}
_LEGEND = (
    "Brackets are 95% intervals. Blind: the best classifier that never sees the model.\n"
    "Matched: among rows with similar blind scores. TPR: at each false positive rate."
)
Row = dict[str, Any]


def print_run(run: "Run") -> None:
    print_answer(run)
    print_metrics(run)
    print_leakage(run)
    rows, scope = run.metric_rows, run.info["labels_hold_for"]
    if not rows:
        print("The rows have no labels, so there are scores and no metrics.")
    if scope and (scope["models"] or any(row["labels_hold"] == "not known" for row in rows)):
        print(printable(scope["statement"]))
    print_ending(run)


def print_answer(run: "Run") -> None:
    """The report's answer in plain words comes first, and its statement after the tables."""
    if answer := run.info.get("answer"):
        explanation = " ".join(answer[part] for part in ("finding", "certainty", "limits"))
        print(f"{answer['headline']}.")
        print_wrapped(explanation, end="\n\n")


def print_ending(run: "Run") -> None:
    """The rows without a score, the report's statement, and where to find the rest."""
    from miaforge.core.runs import EXPOSED_FILE, REPORT_FILE
    from miaforge.evaluate.report.refusals import uneven_refusals

    print_unscored(run)
    if statement := run.info.get("statement"):
        if statement[0] != (run.info.get("answer") or {}).get("headline"):
            print(f"\n{statement[0]}.")
        print_wrapped(" ".join(statement[1:]), end="\n\n")
    else:
        for line in uneven_refusals(run):
            print_wrapped(line)
    if EXPOSED_FILE in run.info["files"]:
        print(f"The most exposed records are in {run.path / EXPOSED_FILE}")
    if REPORT_FILE in run.info["files"]:
        print(f"Wrote {run.path}; the report is {run.path / REPORT_FILE}")
    else:
        print(f"Wrote {run.path}")
    scorers = {(row["model"], row["attack"]) for row in run.metric_rows}
    if len(scorers) > 1 and REPORT_FILE in run.info["files"] and "audit" not in run.info:
        print_next("compare", run.path)
    else:
        print_next("report", run.path, "-o", "report.html", "--export", "tables")


def print_metrics(run: "Run", classes: tuple[str, str] = ("members", "non-members")) -> None:
    """Earlier checkpoints have no tables of their own: `print_leakage` sums them up."""
    from miaforge.core.runs import canary_subsets
    from miaforge.evaluate.models.series import earlier_checkpoints

    earlier = earlier_checkpoints(row["model"] for row in run.metric_rows)
    rows = [row for row in run.metric_rows if row["model"] not in earlier]
    rows.sort(key=itemgetter("subset"))
    of_canaries = canary_subsets(rows)
    subsets = [(name, list(group)) for name, group in groupby(rows, itemgetter("subset"))]
    for name, subset_rows in subsets[:_MAX_SUBSETS]:
        for _, same_model in groupby(subset_rows, itemgetter("model")):
            _print_model(list(same_model), classes, tuned=run.info["options"]["tune"])
        if name not in of_canaries:
            check = run.info["validity"][name]
            print(printable(f"Blind check: {check['verdict']}. {check['summary']}\n"))
    if len(subsets) > _MAX_SUBSETS:
        leaky = sum(subset_rows[0]["verdict"] == "leaky" for _, subset_rows in subsets)
        print(
            f"... and {len(subsets) - _MAX_SUBSETS} more subsets, in metrics.csv. "
            f"{leaky} of all {len(subsets)} are leaky.\n"
        )
    if rows:
        print(_LEGEND)
    if any(row["tpr_unresolved"] for row in rows):
        print(f"* Too few {classes[1]} to resolve this FPR: the TPR is that at no false positive.")
    for line in skipped_lines(run.info["skipped_attacks"]):
        print(line)
    for model in run.info["models"]:
        for note in (*_sampling_notes(model), *map(_shadow_note, model.get("shadows", ()))):
            print(printable(f"{model['name']}: {note}"))
    print()


def _shadow_note(shadows: Row) -> str:
    """Such as: 2 shadow models, with exposures 1, learning rate 3e-06 (plant.json)."""
    by_source: dict[str, list[str]] = {}
    for name, value in shadows["recipe"].items():
        words = f"LoRA of rank {value['r']}" if name == "lora" else f"{name} {value:g}"
        by_source.setdefault(shadows["sources"][name], []).append(words.replace("_", " "))
    parts = (f"{', '.join(values)} ({source})" for source, values in by_source.items())
    return f"{shadows['count']} shadow models, with {'; '.join(parts)}."


def _sampling_notes(model: Row) -> Iterator[str]:
    outcomes = model.get("samples", {})
    if lost := [f"{count:,} {outcome}" for outcome, count in outcomes.items() if outcome != "ok"]:
        yield f"of {sum(outcomes.values()):,} samples, these were left out: {', '.join(lost)}."
    if usage := model.get("usage"):
        spent = "{requests:,} new requests, {prompt_tokens:,} tokens in, {completion_tokens:,} out"
        cost = "" if usage["cost"] is None else f", costing {money(usage['cost'])}"
        yield f"{spent.format(**usage)}{cost}. {model.get('length_estimate', '')}".rstrip()
    if (budget := model.get("budget")) and budget["rows_left"]:
        yield (
            "the budget of {tokens:,} tokens reached a random {rows_scored:,} rows and left "
            "{rows_left:,}; a larger one reuses their replies."
        ).format(**budget)


def _print_model(rows: list[Row], classes: tuple[str, str], tuned: bool) -> None:
    first = rows[0]
    members, others = (first[name] + first[f"{name}_missing"] for name in ("members", "nonmembers"))
    where = "" if first["subset"] == "default" else f" on {first['subset']}"
    counts = f"{members:,} {classes[0]}, {others:,} {classes[1]}"
    standing = _STANDING.get(first["labels_hold"], "")
    print(printable(f"{first['model']}{where}: {counts}{standing}"))
    header = ["Attack", "AUROC", "Blind", "Above blind", "Matched AUROC", "TPR 0.1%", "1%", "5%"]
    print_table(header, (list(_cells(row, tuned)) for row in rows))
    for note, same in groupby(rows, _omissions):
        if note:
            print(printable(f"{', '.join(row['attack'] for row in same)}: {note}\n"))


def _cells(row: Row, tuned: bool) -> Iterator[str]:
    settings = json.loads(row["settings"]).items() if tuned else ()
    yield " ".join([row["attack"], *(f"{k}={v}" for k, v in settings if isinstance(v, float))])
    yield _with_interval(row, "auroc", ".3f")
    yield figure_or_dash(row["blind_auroc"])
    yield _with_interval(row, "above_blind", "+.2f")
    yield _with_interval(row, "matched_auroc", ".2f")
    for percent in ("0.1", "1", "5"):
        flag = "*" if f"{percent}%" in row["tpr_unresolved"].split() else ""
        yield f"{flag}{figure_or_dash(row[f'tpr_at_{percent}pct_fpr'], '.2f')}"


def _with_interval(row: Row, name: str, style: str) -> str:
    value, low, high = (figure_or_dash(row[name + end], style) for end in ("", "_low", "_high"))
    return value if low == "-" else f"{value} [{low}, {high}]"


def _omissions(row: Row) -> str:
    notes = []
    if row["members_missing"] or row["nonmembers_missing"]:
        notes.append(
            f"no score for {row['members_missing']} members and {row['nonmembers_missing']} "
            "non-members"
        )
    if row.get("members_refused") or row.get("nonmembers_refused"):
        notes.append(f"of those, {row['members_refused']} and {row['nonmembers_refused']} refused")
    if row["truncated"]:
        notes.append(f"{row['truncated']} rows cut to fit the context")
    return "; ".join(notes)
