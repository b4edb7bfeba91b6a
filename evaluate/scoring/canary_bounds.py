"""Gives the metrics of canaries their bounds on epsilon, which all hold together."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from miaforge.core.console import notify
from miaforge.core.epsilon import LEVEL, JointTest, ranked_hits
from miaforge.core.roc import Mask
from miaforge.evaluate.attacks.outside import OutsideScores
from miaforge.evaluate.backends.weightless import RecordedModel
from miaforge.evaluate.scoring.cells import Cell
from miaforge.evaluate.scoring.metrics import Row


class _Guesses(NamedTuple):
    """One model's canaries of one kind, as each attack ranks them."""

    is_control: bool
    delta: float
    is_member: Mask
    by_attack: list[tuple[Row, Mask]]  # its row of metrics, and its `ranked_hits`


class CanaryBounds:
    """The bounds wait for the last cell, since the cells share one chance of being too high."""

    def __init__(self) -> None:
        self._cells: list[_Guesses] = []

    def add(self, cell: Cell, metric_rows: Sequence[Row]) -> None:
        """`metric_rows` has one for each of the cell's attacks."""
        evaluation, data = cell.evaluation, cell.evaluation.benchmark.data
        if not data.has_coins:
            return
        if (cell.reported | cell.subset.validation).sum() < len(cell.reported):
            notify("--token-budget chose rows by their labels, so there is no bound on epsilon.")
            return
        if isinstance(evaluation.target, RecordedModel):
            # Samples of only the rows of the training file would rank every member first.
            notify("Samples made elsewhere may depend on the coins, so they cannot bound epsilon.")
            return
        usable = _blind_to_coins(cell)
        by_attack = [
            (row, ranked_hits(scores, cell.labels))
            for row, scores in zip(metric_rows, cell.scores.values, strict=True)
            if row["attack"] in usable
        ]
        if by_attack:
            is_control = evaluation.lineup.is_control
            self._cells.append(_Guesses(is_control, data.delta, cell.labels, by_attack))

    def fill_in(self) -> None:
        """Targets share one level, and controls another."""
        family_sizes = Counter(cell.is_control for cell in self._cells)
        for is_control, delta, is_member, by_attack in self._cells:
            level = LEVEL / family_sizes[is_control]
            test = JointTest(len(is_member), len(by_attack), delta, level)
            ceiling = test.ceiling(int(is_member.sum()))
            for row, hits in by_attack:
                bound = test.bound(hits)
                row.update(
                    epsilon_low=bound.epsilon,
                    epsilon_ceiling=ceiling,
                    epsilon_delta=delta,
                    epsilon_guesses=bound.guesses,
                    epsilon_right=bound.right,
                )


def _blind_to_coins(cell: Cell) -> set[str]:
    """The attacks that can know of the reported canaries' coins only through the models.

    One that learns has seen the other folds' coins, and so may scores that were made elsewhere.
    A corpus or a file of shots may be the training file itself.
    """
    options, from_users_files = cell.evaluation.benchmark.options, set()
    if options.corpus is not None:
        from_users_files.add("corpus")
    if options.shots is not None or options.member_shots is not None:
        from_users_files |= {"member shots", "non-member shots"}  # either file may hold both
    return {
        part.name
        for part in cell.evaluation.parts
        if not (part.chosen.attack.learns or isinstance(part.chosen.attack, OutsideScores))
        and from_users_files.isdisjoint(part.chosen.attack.needs)
    }
