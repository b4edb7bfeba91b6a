"""Out-of-fold scores of the blind baselines (docs/validity.md). Higher means member."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np

from miaforge.core.console import progress
from miaforge.core.options import worker_count
from miaforge.core.roc import Floats, Mask
from miaforge.validity.arrays import Ints, Rows
from miaforge.validity.classifiers import Greedy, Logistic, transposed
from miaforge.validity.corpus import Corpus
from miaforge.validity.features import Presence, Vocabulary
from miaforge.validity.findings import BaselineName
from miaforge.validity.folds import FOLDS
from miaforge.validity.statistics import class_weights, midranks

FIT_ROWS, FIT_CHARACTERS = 20_000, 4_000_000  # what the text classifiers learn from, at most
_BATCH_CHARACTERS = 1_000_000
_TEXT_BASELINES: tuple[BaselineName, ...] = ("words", "character_ngrams", "rare_ngrams")
_Models = tuple[Logistic, Logistic, Greedy]
Split = tuple[Mask, Mask]  # the rows to learn from, and the rows to score


class Baselines:
    """The features of a corpus, from any part of which classifiers can learn."""

    def __init__(self, corpus: Corpus, fit_characters: int = FIT_CHARACTERS) -> None:
        self.corpus = corpus
        self.sample = corpus.sample(FIT_ROWS, fit_characters)
        texts = corpus.views(self.sample)
        self.words, self.ngrams = Vocabulary(texts, words=True), Vocabulary(texts, words=False)
        self._holders = transposed(self.ngrams.presence)

    def scores(self) -> dict[BaselineName, Floats]:
        """Each row's scores by classifiers that learnt from the other folds."""
        folds = self.corpus.folds(seed=0)
        return self.learn_and_score([(folds != fold, folds == fold) for fold in range(FOLDS)])

    def learn_and_score(self, splits: Sequence[Split]) -> dict[BaselineName, Floats]:
        """For each split, learn from its first rows and score its second. Other rows score 0."""
        return {
            "length": _length_scores(self.corpus, splits),
            "dates": _date_scores(self.corpus, splits),
            **dict(zip(_TEXT_BASELINES, self._text_scores(splits), strict=True)),
        }

    def _text_scores(self, splits: Sequence[Split]) -> Floats:
        is_member = self.corpus.is_member[self.sample]
        words, ngrams = self.words.presence, self.ngrams.presence
        scores = np.zeros((len(_TEXT_BASELINES), len(self.corpus)))

        def fit(split: Split) -> _Models:
            rows = np.flatnonzero(split[0][self.sample])
            return (
                Logistic(words, rows, is_member),
                Logistic(ngrams, rows, is_member),
                Greedy(ngrams, self._holders, rows, is_member),
            )

        def apply(rows: Rows, words: Presence, ngrams: Presence) -> None:
            for (_, scored), classifiers in zip(splits, models, strict=True):
                held = np.flatnonzero(scored[rows])
                for at, matrix in enumerate((words, ngrams, ngrams)):
                    scores[at, rows[held]] = classifiers[at].scores(matrix, held)

        def read_and_apply(rows: Rows) -> int:
            texts = self.corpus.views(rows)
            apply(rows, self.words.lookup(texts), self.ngrams.lookup(texts))
            return len(rows)

        wanted = np.flatnonzero(np.any([scored for _, scored in splits], axis=0))
        rest = np.setdiff1d(wanted, self.sample)
        batches = np.cumsum(self.corpus.view_sizes[rest]) // _BATCH_CHARACTERS
        with ThreadPoolExecutor(min(worker_count(None), FOLDS)) as pool:
            models = list(pool.map(fit, splits))
            apply(self.sample, words, ngrams)
            if len(rest):
                parts = np.split(rest, np.flatnonzero(np.diff(batches)) + 1)
                with progress("Blind baselines", len(rest), "row") as bar:
                    for count in pool.map(read_and_apply, parts):
                        bar.update(count)
        return scores


def _length_scores(corpus: Corpus, splits: Sequence[Split]) -> Floats:
    """Ridge regression on the ranks of the lengths and their squares, which catch a spread."""
    word_length = corpus.lengths["characters"] / np.maximum(corpus.lengths["words"], 1)
    ranks = np.array(
        [2 * midranks(values) - 1 for values in (*corpus.lengths.values(), word_length)]
    )
    features = np.concatenate([ranks, ranks**2 - (ranks**2).mean(axis=1, keepdims=True)])
    scores = np.zeros(len(corpus))
    for learnt, scored in splits:
        train, signs = features[:, learnt], class_weights(corpus.is_member[learnt])
        # einsum adds in one order, whatever the number of threads.
        moments = np.einsum("ir,jr,r->ij", train, train, np.abs(signs))
        target = np.einsum("ir,r->i", train, signs)
        weights = np.linalg.solve(moments + 0.01 * np.eye(len(train)), target)
        scores[scored] = np.einsum("ir,i->r", features[:, scored], weights)
    return scores.round(9)


def _date_scores(corpus: Corpus, splits: Sequence[Split]) -> Floats:
    """A vote each for the latest and the first year named: 1 on the members' side of a cutoff."""
    scores = np.zeros(len(corpus))
    for (learnt, scored), years in product(splits, corpus.years.T):
        cutoff, members_first = best_cutoff(years[learnt], corpus.is_member[learnt])
        dated = scored & (years > 0)
        if cutoff:
            scores[dated] += np.where((years[dated] < cutoff) == members_first, 1, -1)
    return scores


def best_cutoff(years: Ints, is_member: Mask) -> tuple[int, bool]:
    """The year that best divides the dated texts, or 0, and whether members come before it."""
    values, at = np.unique(years[years > 0], return_inverse=True)
    if len(values) == 0:
        return 0, True
    lead = np.bincount(at, class_weights(is_member)[years > 0])
    gain = 2 * (np.cumsum(lead) - lead) - lead.sum()
    best = int(np.argmax(np.abs(gain).round(12)))
    return int(values[best]), bool(gain[best] >= 0)
