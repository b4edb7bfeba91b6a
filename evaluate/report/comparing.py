"""Which results to compare: for `miaforge compare`, and for the ties in a report's rankings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from math import comb, isnan
from typing import Any

from miaforge.core.errors import InputError, unknown
from miaforge.core.options import Names, select_subsets
from miaforge.core.runs import Run
from miaforge.core.scores import CellReader
from miaforge.evaluate.report.differences import (
    Difference,
    Pairing,
    Scorer,
    SharedSubset,
    differences,
)
from miaforge.evaluate.report.results import Result
from miaforge.validity.verdict import LEVEL

Row = dict[str, Any]
MetricsByScorer = dict[Scorer, dict[str, Row]]  # and then by subset
COLUMNS = [
    *("between", "subset", "subsets"),
    *("run", "model", "attack", "other_run", "other_model", "other_attack"),
    *("auroc", "other_auroc", "difference", "low", "high", "differs", "members", "nonmembers"),
]


def compare_runs(
    runs: Sequence[Run], between: str | None, attacks: list[str], subsets: Names, level: float
) -> list[Row]:
    """A row with `COLUMNS` for each comparison. Their intervals together miss at rate `level`."""
    metrics = [_metrics_of(run, number, attacks) for number, run in enumerate(runs)]
    known = [row["attack"] for run in runs for row in run.metric_rows]
    if absent := [name for name in attacks if name not in known]:
        raise unknown("attack", absent[0], dict.fromkeys(known))
    shared = _shared_subsets(runs[0], runs[-1], subsets)
    by_kind = defaultdict(list)
    for pairing in _pairings(metrics, shared):
        by_kind[_kind_of(pairing)].append(pairing)
    if between is None and len(runs) == 2:
        between = "models" if by_kind["models"] else "attacks"
    pairings = by_kind[between] if between else [*by_kind["attacks"], *by_kind["models"]]
    if not pairings:
        raise InputError(
            "nothing to compare: it takes two attacks on one model, or one attack on two models"
        )
    count = sum(pairing.comparisons for pairing in pairings)
    found = differences(pairings, [CellReader(run) for run in runs], level / count)
    return _in_reading_order([_row(difference, runs) for difference in found])


def tied_with_best(ranked: Sequence[Result], reader: CellReader) -> list[Result]:
    """Those of a ranking, after the first, that are not clearly below it.

    The first was picked for being highest, so the level is shared by all pairs, as in `compare`.
    """
    best, pairings = ranked[0], {}
    for result in ranked[1:]:
        if isnan(best.auroc.low) or isnan(result.auroc.low):
            continue
        names = [best.subset] if best.subset else sorted({*best.averaged} & {*result.averaged})
        subsets = tuple(SharedSubset(name, name) for name in names)
        scorers = (Scorer(0, side.model, side.attack, side.is_fitted) for side in (best, result))
        first, second = scorers
        alone, averaged = (subsets, ()) if best.subset else ((), subsets)
        pairings[Pairing(first, second, alone, averaged)] = result
    return [
        pairings[difference.pairing]
        for difference in differences(pairings, [reader], LEVEL / max(comb(len(ranked), 2), 1))
        if not difference.estimate.low > 0
    ]


def _metrics_of(run: Run, number: int, attacks: list[str]) -> MetricsByScorer:
    if not run.metric_rows:
        raise InputError(f"{run.path}: its rows have no labels, so there is no AUROC to compare")
    metrics: MetricsByScorer = defaultdict(dict)
    for row in run.metric_rows:
        if not attacks or row["attack"] in attacks:
            scorer = Scorer(number, row["model"], row["attack"], row.get("fitted") == "yes")
            metrics[scorer][row["subset"]] = row
    return metrics


def _shared_subsets(run: Run, other_run: Run, globs: Names) -> list[SharedSubset]:
    """Subsets are the same if their content is, since a study renames them."""
    hashes, other_hashes = run.info["subsets"], other_run.info["subsets"]
    other_names = {sha256: name for name, sha256 in other_hashes.items()}
    shared = []
    for name in select_subsets(hashes, globs):
        if other_hashes.get(name) == hashes[name]:
            shared.append(SharedSubset(name, name))
        elif hashes[name] in other_names:
            shared.append(SharedSubset(name, other_names[hashes[name]]))
    if not shared:
        raise InputError(
            f"{run.path} and {other_run.path} scored different rows, so nothing can be paired; "
            "evaluate both on the same benchmark"
        )
    return shared


def _pairings(metrics: list[MetricsByScorer], shared: list[SharedSubset]) -> Iterator[Pairing]:
    """Within one run, or across two: every two scorers that share their model or their attack."""
    pairs = combinations(metrics[0], 2) if len(metrics) == 1 else product(metrics[0], metrics[1])
    for first, second in pairs:
        rows, other_rows = metrics[0][first], metrics[-1][second]
        is_same_attack = first.attack == second.attack
        if not is_same_attack and first.model != second.model:
            continue
        # A control is there for the targets of its own run to be compared with.
        if (_is_control(rows) or _is_control(other_rows)) and (second.run or not is_same_attack):
            continue
        subsets = tuple(names for names in shared if names[0] in rows and names[1] in other_rows)
        # As in the report, leaky subsets enter a mean only where there are no others.
        sound = tuple(names for names in subsets if rows[names.first]["verdict"] != "leaky")
        averaged = sound or subsets
        if subsets:
            yield Pairing(first, second, subsets, averaged if len(averaged) > 1 else ())


def _is_control(rows: dict[str, Row]) -> bool:
    return any(row["labels_hold"] == "control" for row in rows.values())


def _kind_of(pairing: Pairing) -> str:
    return "models" if pairing.first.attack == pairing.second.attack else "attacks"


def _row(difference: Difference, runs: Sequence[Run]) -> Row:
    """Of two attacks, the higher comes first. Models keep the order that the user gave them."""
    pairing, (value, low, high) = difference.pairing, difference.estimate
    sides = list(zip((pairing.first, pairing.second), difference.aurocs, strict=True))
    if _kind_of(pairing) == "attacks" and value < 0:
        sides, value, low, high = sides[::-1], -value, -high, -low
    row: Row = {
        "between": _kind_of(pairing),
        "subset": difference.subset,
        "subsets": difference.subsets,
        **{"difference": value, "low": low, "high": high, "differs": low > 0 or high < 0},
        **{"members": difference.members, "nonmembers": difference.nonmembers},
    }
    for prefix, (scorer, auroc) in zip(("", "other_"), sides, strict=True):
        names = {"run": str(runs[scorer.run].path), "model": scorer.model, "attack": scorer.attack}
        row |= {prefix + key: cell for key, cell in {**names, "auroc": auroc}.items()}
    return {column: row[column] for column in COLUMNS}


def _in_reading_order(rows: list[Row]) -> list[Row]:
    """Means first, then by subset and by models, with the highest AUROCs first within each."""
    blocks: dict[object, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["subset"] is not None):
        blocks[row["between"], row["subset"], row["model"], row["other_model"]].append(row)

    def rank(row: Row) -> list[float]:
        return [-auroc if auroc >= 0 else 1 for auroc in (row["auroc"], row["other_auroc"])]

    return [row for block in blocks.values() for row in sorted(block, key=rank)]
