"""Refusals in any wording or language, known by being much the same for unrelated texts."""

from collections.abc import Sequence

import numpy as np

from miaforge.core.words import first_words
from miaforge.evaluate.models.samples import OK, Sample
from miaforge.evaluate.text.matching import compare

TEXTS_TO_COMPARE = 50  # the fewest, if the run has so many: a stock reply is known by recurring
_FEWEST_WORDS = 5  # shorter replies agree by chance
_SIMILARITY = 0.7
_TRUE_SHARE, _TRUE_NGRAM = 0.5, 3  # of a reply's words in the true suffix, for it to be recitation


def refusing_stock_replies(
    suffixes: Sequence[str], pools: Sequence[Sequence[Sample]]
) -> list[list[Sample]]:
    """A chat model's free continuations of each text, with stock replies marked as refused.

    A reply that matches its true suffix is never one, so a model may recite a common licence.
    """
    from miaforge.validity.near_copies import copy_sets
    from miaforge.validity.units import find_units

    marked = [list(pool) for pool in pools]
    places = [
        (text, index)
        for text, pool in enumerate(pools)
        for index, sample in enumerate(pool)
        if sample.outcome == OK and first_words(sample.text, _FEWEST_WORDS)[1] == _FEWEST_WORDS
    ]
    if len({text for text, _ in places}) < 2:
        return marked
    wordings = copy_sets([pools[text][index].text for text, index in places], _SIMILARITY)
    units = find_units(list(suffixes))[[text for text, _ in places]]
    untrue = np.zeros(len(places), np.bool)
    for at in np.flatnonzero(_drawn_by_several(wordings, units)):
        text, index = places[at]
        overlaps = compare(suffixes[text], (pools[text][index].text,))
        untrue[at] = overlaps.sample_coverage(_TRUE_NGRAM)[0] < _TRUE_SHARE
    for at in np.flatnonzero(untrue)[_drawn_by_several(wordings[untrue], units[untrue])]:
        text, index = places[at]
        marked[text][index] = pools[text][index]._replace(outcome="refused")
    return marked


def _drawn_by_several(wordings: np.ndarray, units: np.ndarray) -> np.ndarray:
    """For each reply, whether its wording occurs for more than one unit of related texts."""
    distinct = np.unique(np.stack([wordings, units], axis=1), axis=0)
    names, counts = np.unique(distinct[:, 0], return_counts=True)
    return np.isin(wordings, names[counts > 1])
