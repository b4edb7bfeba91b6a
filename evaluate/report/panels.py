"""Rankings and plots, for every cell of a small run and in summary for a large one."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter

import numpy as np

from miaforge.evaluate.report import figures
from miaforge.evaluate.report.drawing import Picture
from miaforge.evaluate.report.judging import STANDINGS, strength
from miaforge.evaluate.report.reading import Sample, ScoreFile
from miaforge.evaluate.report.results import Estimate, Result
from miaforge.evaluate.report.tables import Table
from miaforge.evaluate.report.text import listed, printable, shown

MOST_RANKINGS, MOST_PLOTTED = 12, 4
RATES = ("0.1%", "1%", "5%")
_UNDEFINED = Estimate(math.nan)


@dataclass(frozen=True)
class Ranking:
    """The attacks on one model, best first."""

    title: str
    results: list[Result]

    @property
    def best(self) -> Result:
        return self.results[0]

    @property
    def strength(self) -> tuple[int, bool, float]:
        return max(map(strength, self.results))

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The tenths, or hundredths, that enclose chance and every mark."""
        marks = [0.5]
        for one in self.results:
            marks += [*one.auroc, one.blind, one.control.auroc.value if one.control else 0.5]
        low, high = float(np.nanmin(marks)), float(np.nanmax(marks))
        steps = 10 if high - low > 0.15 else 50
        return math.ceil(low * steps - 1) / steps, min(math.floor(high * steps + 1) / steps, 1.0)

    @property
    def ticks(self) -> list[float]:
        """Chance, and the ends of the scale unless their labels would run into it."""
        low, high = self.scale
        return [0.5, *(end for end in self.scale if abs(end - 0.5) > 0.14 * (high - low))]

    def place(self, auroc: float) -> str:
        low, high = self.scale
        return f"{100 * (auroc - low) / (high - low or 1):.1f}%"

    @property
    def table(self) -> Table:
        controlled = any(one.control for one in self.results)
        return _table(self.title, self.results, controlled)

    @property
    def picture(self) -> Picture:
        return Picture(self.title, "", partial(figures.ranking, self.results))


@dataclass(frozen=True)
class Plots:
    title: str
    pictures: list[Picture]


def rankings(results: Sequence[Result]) -> list[list[Result]]:
    """By model and subset with the means first, and best attack first within each."""
    grouped: dict[object, list[Result]] = defaultdict(list)
    for one in sorted(results, key=lambda one: one.subset is not None):
        # Means over other subsets, as of an ablation, do not rank against the rest.
        grouped[one.run, one.subset, one.subsets, one.model].append(one)
    return [sorted(own, key=lambda one: -strength(one)[-1]) for own in grouped.values()]


def strongest(cells: Sequence[list[Result]], count: int) -> list[list[Result]]:
    """In their own order. A claim on the first screen always has its table."""
    order = sorted(range(len(cells)), key=lambda at: max(map(strength, cells[at])), reverse=True)
    return [cells[at] for at in sorted(order[:count])]


def typical(cells: Sequence[list[Result]]) -> list[Result]:
    return sorted(cells, key=lambda own: strength(own[0])[-1])[len(cells) // 2]


def cell_plots(
    title: str, ranked: list[Result], scores: ScoreFile, classes: Sequence[str]
) -> Plots:
    def samples(result: Result) -> dict[str, Sample]:
        found = scores.cell((result.subset or "", result.model)).items()
        return {name: one for name, one in found if 0 < one.is_member.sum() < len(one.scores)}

    found = samples(ranked[0])
    drawn = [one for one in ranked if one.attack in found]
    if not drawn:
        return Plots(title, [])
    own, best = {one.attack: found[one.attack] for one in drawn}, drawn[0]
    control = samples(best.control).get(best.attack) if best.control else None
    name = printable(best.attack)
    pictures = [
        Picture(
            "ROC curves",
            f"ROC curves of {listed(own)}. The best is {name}, with AUROC {shown(best.auroc[0])}.",
            partial(figures.roc, own, control, logarithmic=False),
        ),
        Picture(
            "ROC curves, log scale",
            f"ROC curves on logarithmic axes. At a false positive rate of 5%, {name} finds "
            f"{best.tprs[-1]:.0%} of the {classes[0]}.",
            partial(figures.roc, own, control, logarithmic=True),
        ),
        _distributions(own, classes),
    ]
    return Plots(title, pictures)


def unlabelled_plots(title: str, samples: Mapping[str, Sample]) -> Plots:
    scored = {attack: one for attack, one in samples.items() if len(one.scores)}
    return Plots(title, [_distributions(scored, ["rows"])] if scored else [])


def quartiles(title: str, samples: Mapping[str, Sample]) -> Table:
    header = ["Attack", "Rows scored", "Lowest", "25%", "Median", "75%", "Highest"]
    rows = []
    for attack, one in samples.items():
        scores = one.scores if len(one.scores) else [math.nan]
        points = np.percentile(scores, [0, 25, 50, 75, 100], method="nearest")
        rows.append([attack, len(one.scores), *points.tolist()])
    return Table(f"Scores: {title}", header, rows)


def overview(shown_rankings: Sequence[Ranking]) -> Table:
    """A row for each ranking, which compares models, subsets and runs at a glance."""
    header = ["Model and rows", "Best attack", "AUROC", "Blind", "Validity", "Reading"]
    best = attrgetter("best.attack", "best.auroc", "best.blind", "best.verdict")
    rows = [[one.title, *best(one), reading(one.best)] for one in shown_rankings]
    return Table("Overview", header, rows)


def all_results(results: Sequence[Result]) -> Table:
    table = _table("All results", results, controlled=True)
    places = (
        [one.run + 1, one.subset, one.subsets, one.model, one.labels_hold, one.verdict]
        for one in results
    )
    header = ["Run", "Subset", "Subsets", "Model", "Labels hold", "Validity", *table.header]
    return Table(table.title, header, [[*a, *b] for a, b in zip(places, table.rows, strict=True)])


def reading(result: Result) -> str:
    if result.is_control and result.standing in ("signal", "reversed"):
        return "not at chance"
    return STANDINGS.get(result.standing, "")


def _table(title: str, results: Sequence[Result], controlled: bool) -> Table:
    def cells(one: Result) -> Iterator[tuple[str, object]]:
        yield from (("Attack", one.attack), ("AUROC", one.auroc), ("Blind", one.blind))
        if controlled:
            yield "Control", one.control.auroc if one.control else _UNDEFINED
        yield from (("Above blind", one.above_blind), ("Matched AUROC", one.matched))
        yield from zip((f"TPR at {rate} FPR" for rate in RATES), one.tprs, strict=True)
        yield "Unresolved FPR", one.unresolved
        yield from (("Scored", sum(one.scored)), ("Missing", sum(one.missing)))
        yield "Reading", reading(one)

    header = [name for name, _ in cells(results[0])]
    return Table(title, header, [[cell for _, cell in cells(one)] for one in results])


def _distributions(samples: Mapping[str, Sample], classes: Sequence[str]) -> Picture:
    words = f"Histograms of the scores of {' and '.join(classes)} under {listed(samples)}."
    return Picture("Score distributions", words, partial(figures.distributions, samples, classes))
