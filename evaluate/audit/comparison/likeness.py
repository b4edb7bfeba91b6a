"""Whether two sets of documents are written alike, and which of their parts are.

The blind baselines learn from rows, so they need many. This test needs four documents a set.
"""

from collections.abc import Sequence

import numpy as np
import regex
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial import distance

from miaforge.core.roc import Floats
from miaforge.core.words import split_words
from miaforge.evaluate.audit.comparison.evidence import Evidence
from miaforge.evaluate.audit.comparison.permutation import Indexes, Labels

_TERM = regex.compile(r"[\p{L}\p{M}]+|\d+|\S")
_LAYOUT = regex.compile(r"\s{2,4}|[^\S ]")
_UNITS_PER_STRATUM, _MOST_STRATA = 15, 12
_DIRECTIONS = 6  # the main ways in which documents differ; the rest is mostly noise


def count_terms(texts: Sequence[str]) -> tuple[sparse.csr_array, list[str]]:
    """Which words, marks and runs of white space each text holds, and the columns' terms."""
    numbers: dict[str, int] = {}
    columns: list[int] = []
    ends = [0]
    for text in texts:
        terms = [*_TERM.findall(" ".join(split_words(text))), *_LAYOUT.findall(text)]
        columns += {numbers.setdefault(term, len(numbers)) for term in terms}
        ends.append(len(columns))
    shape = len(texts), len(numbers)
    return sparse.csr_array((np.ones(len(columns)), columns, ends), shape), list(numbers)


class Likeness:
    """How alike each two units are, by the terms that they share. Labels play no part."""

    def __init__(self, evidence: Evidence) -> None:
        shares = evidence.averaging @ evidence.terms  # of a unit's passages with each term
        holders = np.bincount(shares.indices, minlength=shares.shape[1])
        weights = np.log((1 + shares.shape[0]) / np.maximum(holders, 1))
        passages = evidence.terms * np.where(holders > 1, np.sqrt(weights), 0)
        norms = np.sqrt((passages * passages).sum(axis=1))
        # Passages are scaled before they are averaged, so that long units are no more alike.
        units = sparse.csr_array(evidence.averaging @ (passages / (norms[:, None] + 1e-12)))
        self._similarities: Floats = (units @ units.T).toarray()

    def p_value(self, labels: Labels, units: Indexes) -> float:
        """For the claim that, within strata, `units` are no more like their own set than the other.

        This is the kernel two-sample test of Gretton et al.
        """
        similarities = self._similarities[np.ix_(units, units)]
        np.fill_diagonal(similarities, 0)
        np.fill_diagonal(similarities, similarities.sum(axis=1) / (len(units) - 1))
        centred = labels.centred(labels.centred(similarities).T)
        return labels.p_value(lambda labellings: ((labellings @ centred) * labellings).sum(axis=1))

    def strata(self) -> Indexes:
        """A number for each unit, which it shares with the units that are most like it."""
        norms = np.sqrt(np.diag(self._similarities)) + 1e-12
        cosines = self._similarities / np.outer(norms, norms)
        cosines = cosines - cosines.mean(axis=0)
        values, vectors = np.linalg.eigh(cosines - cosines.mean(axis=1, keepdims=True))
        places = vectors[:, -_DIRECTIONS:] * values[-_DIRECTIONS:]
        tree = hierarchy.linkage(distance.pdist(places), "ward")
        count = np.clip(len(norms) // _UNITS_PER_STRATUM, 2, _MOST_STRATA)
        return np.asarray(hierarchy.fcluster(tree, count, "maxclust"), np.intp)


def telling_terms(evidence: Evidence, count: int) -> list[tuple[int, float, float]]:
    """The terms whose use differs most, each with its share of suspect and unseen passages."""
    shares, suspect = evidence.averaging @ evidence.terms, evidence.unit_is_suspect
    suspects, unseen = (shares[side].mean(axis=0) for side in (suspect, ~suspect))
    columns = np.argsort(-np.abs(suspects - unseen), kind="stable")[:count]
    return [(int(column), float(suspects[column]), float(unseen[column])) for column in columns]
