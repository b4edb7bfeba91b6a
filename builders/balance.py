"""Choosing rows whose classes a blind classifier cannot tell apart (docs/validity.md).

Cross-validation on the chosen rows is biased below 0.5, so it cannot judge them. Each row is
judged by a classifier that learnt only from rows which took no part in choosing it.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from miaforge.builders.balance_report import Balanced, describe_languages
from miaforge.builders.pairing import UNMATCHED, match_groups, match_rows
from miaforge.builders.sampling import Codes
from miaforge.core.console import progress
from miaforge.core.errors import InputError
from miaforge.core.hashing import Hashes, digests, sample_keys
from miaforge.core.roc import FEWEST_UNITS, Auroc, Floats, Mask, unit_numbers
from miaforge.validity.check import Check, RowSet
from miaforge.validity.corpus import Corpus
from miaforge.validity.languages import one_class_languages
from miaforge.validity.propensity import Propensity

HIGHEST_AUROC = 0.54
# In place of a cell, for rows that are only learnt from: drawn as the candidates were, or not.
UNUSED, UNUSED_AND_ATYPICAL = -1, -2
_THIRDS = 3
_AMPLE = 2  # with this many unused rows for each candidate, no candidate needs to teach


@dataclass(frozen=True)
class Wanted:
    """How many rows a class must keep, and may."""

    fewest: int
    share: float = 0.0  # of the smaller class
    most: int | None = None


def balance_rows(
    table: pa.Table,
    seed: int,
    wanted: Wanted,
    cells: Codes | None = None,
    has_random_labels: bool = False,
) -> Balanced:
    """Match the classes, or raise an InputError that says why they cannot be.

    Args:
        table: Rows with an id, text, label and group.
        seed: Decides the folds, and which rows of a surplus stay.
        wanted: The limits on the size of a class.
        cells: A number for each row; the classes end up equal in each cell. Rows marked
            UNUSED or UNUSED_AND_ATYPICAL are no candidates.
        has_random_labels: The classes were drawn by lot, so a high score of the judge is luck.
    """
    return _Balancing(table, seed, wanted, cells).result(has_random_labels)


class _Batch(NamedTuple):
    """Candidates that are matched with each other, and the rows that teach their classifiers."""

    candidates: Mask
    for_matcher: Mask
    for_judge: Mask


class _Judge:
    """Scores each batch by classifiers that learnt only from its rows `for_judge`."""

    def __init__(self, corpus: Corpus, batches: list[_Batch], propensity: Propensity) -> None:
        self._is_member, self._units = corpus.is_member, unit_numbers(corpus.units)
        self._batch_of, self._scores = np.zeros(len(corpus), np.int64), np.zeros(len(corpus))
        with progress("Training the judge", len(batches), "batch") as bar:
            for number, (rows, _, teachers) in enumerate(batches):
                self._batch_of[rows] = number
                self._scores[rows] = propensity.log_odds(teachers, rows)[rows]
                bar.update()

    def auroc(self, rows: Mask) -> Auroc:
        """Rows are compared only within their batch, since each has classifiers of its own."""
        scores = np.where(rows, self._scores, np.nan)
        return Auroc.of(scores, self._is_member, self._units, strata=self._batch_of)


class _Balancing:
    """All arrays are in the order of `corpus`, which does not depend on the table's."""

    def __init__(self, table: pa.Table, seed: int, wanted: Wanted, cells: Codes | None) -> None:
        self.table, self.seed, self.wanted = table, seed, wanted
        table_cells = np.zeros(len(table), np.int64) if cells is None else cells
        self.offered = table_cells >= 0
        whole = Corpus.of(table, RowSet.of(table).order)
        offered = self.offered[whole.places]
        members, nonmembers = (int(side.sum()) for side in _classes(whole, offered))
        self.smaller_class, self.had_equal_classes = min(members, nonmembers), members == nonmembers
        self.languages: Counter[str] = Counter()
        self._require_units(whole, offered, FEWEST_UNITS)

        groups = digests(map(str, table["group"].to_pylist()))[whole.places]
        member_surplus = np.bincount(unit_numbers(groups), np.where(whole.is_member, 1, -1))
        self.in_pairs = cells is None and not member_surplus.any()
        usable = self._drop_one_class_languages(whole, groups, offered)
        self.corpus, self.groups = whole.take(np.flatnonzero(usable)), groups[usable]
        self.cells, self.is_candidate = table_cells[self.corpus.places], offered[usable]
        self.is_typical = self.cells != UNUSED_AND_ATYPICAL
        self.keys = sample_keys(self.corpus.keys, seed, "balance")
        self._require_units(self.corpus, self.is_candidate, FEWEST_UNITS)

    def result(self, has_random_labels: bool) -> Balanced:
        batches, propensity = self._batches(), Propensity(self.corpus, self.is_typical, self.seed)
        judge = _Judge(self.corpus, batches, propensity)
        matched, kept = self._without_matching()
        unmatched = judge.auroc(kept)
        is_too_high = unmatched.value > HIGHEST_AUROC and not has_random_labels
        needs_matching = is_too_high or self.check_before.verdict == "leaky"
        if needs_matching:
            self._require_units(self.corpus, self.is_candidate, _THIRDS * FEWEST_UNITS)
            matched, kept = self._capped(self._matches(batches, propensity))
        if needs_matching or self.languages:
            self._require_enough(kept, unmatched)
        kept_in_table = np.zeros(len(self.table), np.bool)
        kept_in_table[self.corpus.places[kept]] = True
        if needs_matching:
            self._require_no_leak(kept_in_table, unmatched, judge.auroc(kept))
        return Balanced(
            kept=kept_in_table,
            languages=self.languages,
            surplus=int((self.is_candidate & ~matched).sum()),
            beyond_limit=int((matched & ~kept).sum()),
            matched=needs_matching,
            before=judge.auroc(self.is_candidate),
            after=judge.auroc(kept),
        )

    @cached_property
    def check_before(self) -> Check:
        return RowSet.of(self.table.filter(self.offered)).check()

    def _drop_one_class_languages(self, whole: Corpus, groups: Hashes, offered: Mask) -> Mask:
        """Count the candidates that go, and return the rows that stay. A pair goes whole."""
        usable = np.ones(len(whole), np.bool)
        texts = whole.views(np.arange(len(whole)))
        for language, rows in one_class_languages(texts, whole.is_member).items():
            dropped = usable & (np.isin(groups, groups[rows]) if self.in_pairs else rows)
            if count := int((dropped & offered).sum()):
                self.languages[language] = count
            usable &= ~dropped
        return usable

    def _batches(self) -> list[_Batch]:
        """Ample unused rows do all the teaching. Otherwise each third is judged by the next."""
        corpus, is_candidate = self.corpus, self.is_candidate
        is_unused = ~np.isin(corpus.units, corpus.units[is_candidate])
        typical = is_unused & self.is_typical
        sizes = zip(_classes(corpus, typical), _classes(corpus, is_candidate), strict=True)
        is_ample = all(unused.sum() >= _AMPLE * offered.sum() for unused, offered in sizes)
        if is_ample and _fewest_units(corpus, typical) >= _THIRDS * FEWEST_UNITS:
            unused = corpus.take(np.flatnonzero(is_unused))
            judging = np.zeros(len(corpus), np.bool)
            judging[is_unused] = unused.folds(self.seed, _THIRDS) == 0
            return [_Batch(is_candidate, is_unused & ~judging, judging)]
        third_of = corpus.folds(self.seed, _THIRDS)
        thirds = [third_of == third for third in range(_THIRDS)]
        return [
            _Batch(is_candidate & rows, ~judging, judging)
            for rows, judging in zip(thirds, thirds[1:] + thirds[:1], strict=True)
            if (is_candidate & rows).any()
        ]

    def _without_matching(self) -> tuple[Mask, Mask]:
        """As `_capped`, for rows that show no leak. Classes that were equal stay equal."""
        if self.in_pairs or not self.had_equal_classes:
            return self.is_candidate, self.is_candidate
        return self._capped(self._matches_by(np.zeros(len(self.corpus)), self.is_candidate))

    def _matches(self, batches: list[_Batch], propensity: Propensity) -> Hashes:
        matches = np.zeros(len(self.corpus), np.uint64)
        with progress("Matching", len(batches), "batch") as bar:
            for rows, teachers, _ in batches:
                matches |= self._matches_by(propensity.for_matching(teachers, rows), rows)
                bar.update()
        return matches

    def _matches_by(self, log_odds: Floats, rows: Mask) -> Hashes:
        matches, is_member = np.zeros(len(rows), np.uint64), self.corpus.is_member[rows]
        if self.in_pairs:
            groups = sample_keys(self.groups[rows], self.seed, "balance")
            matches[rows] = match_groups(log_odds[rows], is_member, groups)
        else:
            matches[rows] = match_rows(log_odds[rows], is_member, self.cells[rows], self.keys[rows])
        return matches

    def _capped(self, matches: Hashes) -> tuple[Mask, Mask]:
        """The rows that have a counterpart, and those of them that fit into the classes."""
        matched = matches != UNMATCHED
        return matched, np.isin(matches, np.unique(matches[matched])[: self.wanted.most])

    @property
    def _language_note(self) -> str:
        return f"{describe_languages(self.languages)} " if self.languages else ""

    def _require_units(self, corpus: Corpus, rows: Mask, needed: int) -> None:
        if (fewest := _fewest_units(corpus, rows)) < needed:
            raise InputError(
                f"too few rows to learn from and to judge with: each class needs {needed} groups, "
                f"with near copies counted as one, and one has {fewest}. "
                f"{self._language_note}".strip()
            )

    def _require_enough(self, kept: Mask, before: Auroc) -> None:
        left = min(int(side.sum()) for side in _classes(self.corpus, kept))
        fewest = max(self.wanted.fewest, int(np.ceil(self.wanted.share * self.smaller_class)))
        if left < fewest or _fewest_units(self.corpus, kept) < FEWEST_UNITS:
            flags = " (--min-per-class, --min-share)" if self.wanted.share else ""
            raise InputError(
                f"too little is left: {left:,} rows in a class, of {self.smaller_class:,}, where "
                f"{fewest:,} in {FEWEST_UNITS} groups are needed{flags}. "
                f"{self._language_note}{self._describe_leak(before)}"
            )

    def _require_no_leak(self, kept: Mask, before: Auroc, after: Auroc) -> None:
        if not after.value <= HIGHEST_AUROC:
            raise InputError(
                f"a leak remains after matching. Classifiers that learnt from other rows still "
                f"reach {_figure(after)}, and the limit is {HIGHEST_AUROC}. More rows would let "
                f"the matching learn more. Before it: {self._describe_leak(before)}"
            )
        # With the main leak gone, a lesser one may show that the judge never had to learn.
        check = RowSet.of(self.table.filter(kept)).check()
        if check.verdict == "leaky" and (check.blind_auroc or 0) > HIGHEST_AUROC:
            raise InputError(f"a leak remains after matching. {check.summary}")

    def _describe_leak(self, judged: Auroc) -> str:
        if self.check_before.verdict == "leaky" or judged.value <= HIGHEST_AUROC:
            return self.check_before.summary
        return (
            f"Classifiers that learnt from other rows reach {_figure(judged)}, over the limit of "
            f"{HIGHEST_AUROC}, though `miaforge check` proves no leak."
        )


def _figure(measured: Auroc) -> str:
    low, high = measured.interval()
    return f"AUROC {measured.value:.3f} (95% interval {low:.3f} to {high:.3f})"


def _classes(corpus: Corpus, rows: Mask) -> tuple[Mask, Mask]:
    return rows & corpus.is_member, rows & ~corpus.is_member


def _fewest_units(corpus: Corpus, rows: Mask) -> int:
    return min(len(np.unique(corpus.units[side])) for side in _classes(corpus, rows))
