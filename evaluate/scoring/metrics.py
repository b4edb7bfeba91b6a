"""From one subset's scores to its rows of metrics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from miaforge.core.hashing import Hashes, digests
from miaforge.core.roc import Auroc, Floats, Mask, auroc, tprs_at_fprs, unit_numbers
from miaforge.core.runs import FPRS
from miaforge.validity.check import matched_groups

Row = dict[str, Any]


def best_variant(scores: Floats, labels: Mask) -> int:
    """The row of `scores` with the highest AUROC. Ties go to the first, which is the default."""
    return int(np.argmax(np.nan_to_num([round(auroc(row, labels), 12) for row in scores])))


def metric_rows(
    scores: Floats,
    labels: Mask,
    units: Sequence[str] | Hashes,
    blind: Floats | None,
    fitted: Sequence[bool] = (),
) -> list[Row]:
    """One dictionary for each row of `scores`.

    Args:
        scores: A row for each attack and a column for each text, with NaN where one is missing.
        labels: True for members.
        units: The name of each text's unit.
        blind: The blind baseline's out-of-fold scores, if there are any.
        fitted: For each attack, whether it learnt from these rows, out of fold.
    """
    unit_of = unit_numbers(units if isinstance(units, np.ndarray) else digests(units))
    strata = None if blind is None else matched_groups(blind)
    # The baseline is measured on the rows that each attack scored, which are usually the same.
    baselines: dict[bytes, Auroc] = {}
    rows = []
    for attack_scores, is_fitted in zip(scores, fitted or [False] * len(scores), strict=True):
        attack = Auroc.of(attack_scores, labels, unit_of).cross_validated(is_fitted)
        row = {**_with_interval("auroc", attack), **_rates(attack_scores, labels)}
        row["fitted"] = "yes" if is_fitted else ""
        if blind is not None:
            missing = np.isnan(attack_scores)
            if (key := missing.tobytes()) not in baselines:
                baseline = Auroc.of(np.where(missing, np.nan, blind), labels, unit_of)
                baselines[key] = baseline.cross_validated()
            row |= _beside_blind(attack, baselines[key])
            matched = Auroc.of(attack_scores, labels, unit_of, strata).cross_validated(is_fitted)
            row |= _with_interval("matched_auroc", matched)
        rows.append(row)
    return rows


def _with_interval(name: str, measured: Auroc) -> Row:
    low, high = measured.interval()
    return {name: measured.value, f"{name}_low": low, f"{name}_high": high}


def _rates(scores: Floats, labels: Mask) -> Row:
    missing = np.isnan(scores)
    nonmembers = int(np.sum(~missing & ~labels))
    # With fewer than 1/f non-members, a TPR "at f" is the TPR at no false positive at all.
    unresolved = (f"{fpr * 100:g}%" for fpr in FPRS.values() if nonmembers * fpr < 1)
    return {
        **dict(zip(FPRS, tprs_at_fprs(scores, labels, FPRS.values()), strict=True)),
        "tpr_unresolved": " ".join(unresolved),
        "members": int(np.sum(~missing & labels)),
        "nonmembers": nonmembers,
        "members_missing": int(np.sum(missing & labels)),
        "nonmembers_missing": int(np.sum(missing & ~labels)),
    }


def _beside_blind(attack: Auroc, blind: Auroc) -> Row:
    """A baseline below chance lowers no bar: guessing would reach 0.5."""
    lead, low, high = attack.lead_over(blind, floor=0.5)
    return {
        "blind_auroc": blind.value,
        "above_blind": lead,
        "above_blind_low": low,
        "above_blind_high": high,
    }
