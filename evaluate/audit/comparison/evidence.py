"""What is known of an audit's passages, and from that a score for each unit.

A unit is what counts once in a test: a document, with its group and its near copies.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy import sparse

from miaforge.core.roc import Floats, Mask
from miaforge.evaluate.audit.comparison.permutation import Indexes


@dataclass(frozen=True)
class Evidence:
    """A row for each passage. No score is missing, and a higher one means more familiar."""

    rows: Indexes  # each passage's number in the audit
    suspect: Mask
    units: Indexes
    terms: sparse.csr_array  # see likeness.py
    lengths: Floats  # in characters
    target: Floats  # a column for each attack
    fluency: Floats | None = None  # a column for each way of scoring; the first is the loss
    is_read: Mask | None = None  # whether the fluency model is a fit judge of the passage
    control: Floats | None = None  # like `target`

    def take(self, rows: Mask | Indexes) -> "Evidence":
        values = (getattr(self, field.name) for field in fields(self))
        return Evidence(*(None if value is None else value[rows] for value in values))  # type: ignore[arg-type]

    @cached_property
    def unit_of_row(self) -> Indexes:
        """Units numbered from 0 without gaps. Whatever has a row for each unit is in this order."""
        return np.unique(self.units, return_inverse=True)[1]

    @cached_property
    def averaging(self) -> sparse.csr_array:
        """Multiplying by this turns rows of passages into the mean row of each unit."""
        weights = 1 / np.bincount(self.unit_of_row)[self.unit_of_row]
        shape = self.unit_of_row.max(initial=-1) + 1, len(weights)
        return sparse.csr_array((weights, (self.unit_of_row, np.arange(len(weights)))), shape)

    @cached_property
    def unit_is_suspect(self) -> Mask:
        return np.asarray(self.averaging @ self.suspect > 0.5)

    @property
    def sizes(self) -> tuple[int, int]:
        """How many units are suspect, and how many unseen."""
        suspects = int(self.unit_is_suspect.sum())
        return suspects, len(self.unit_is_suspect) - suspects

    def by_unit(self, scores: Floats) -> Floats:
        """Each unit's mean of each column, in standard deviations from the mean of all units.

        A unit with few passages has a noisier mean, and is scaled down accordingly. Otherwise
        the set with the shorter documents would hold the highest scores.
        """
        means, counts = self.averaging @ scores, np.bincount(self.unit_of_row)[:, None]
        within = ((scores - means[self.unit_of_row]) ** 2).sum(axis=0)
        noise = within / max(len(scores) - len(means), 1) / counts
        between = np.maximum(means.var(axis=0) - noise.mean(axis=0), 0)
        return np.asarray((means - means.mean(axis=0)) / np.sqrt(between + noise + 1e-18))

    def unexplained(
        self,
        scores: Floats,
        control: Floats | None = None,
        weight: float = 1.0,
        fitted_on: Mask | None = None,
    ) -> Floats:
        """Each passage's scores, less `weight` times what is expected of it without training.

        The expectation is a regression over units on the fluency score, the length and the
        control's score under the same attack. It does not know which units are suspect.
        """
        shared = [np.log(self.lengths)]
        if self.fluency is not None:
            shared.append(self.fluency[:, 0])
        averaging = self.averaging if fitted_on is None else self.averaging[fitted_on]
        columns = []
        for attack, column in enumerate(scores.T):
            inputs = np.column_stack(shared if control is None else [*shared, control[:, attack]])
            inputs = inputs - (averaging @ inputs).mean(axis=0)
            slopes = np.linalg.lstsq(averaging @ inputs, averaging @ column, 1e-9)[0]
            length_part = inputs[:, 0] * slopes[0]
            columns.append(column - length_part - weight * (inputs[:, 1:] @ slopes[1:]))
        return np.column_stack(columns)

    def beyond_length(self, scores: Floats) -> Floats:
        """Each passage's scores, less only what its length explains."""
        return self.unexplained(scores, weight=0)
