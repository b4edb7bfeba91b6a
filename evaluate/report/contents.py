"""What the page and the export hold, for any number of runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import PurePath

from miaforge.core.runs import Run
from miaforge.evaluate.analyses.catalog import analyses_of
from miaforge.evaluate.report import examples, panels, provenance, statement
from miaforge.evaluate.report.drawing import Picture
from miaforge.evaluate.report.judging import judge
from miaforge.evaluate.report.panels import MOST_PLOTTED, MOST_RANKINGS, Plots, Ranking
from miaforge.evaluate.report.reading import Sample, ScoreFile, confined
from miaforge.evaluate.report.results import Result, results_of
from miaforge.evaluate.report.statement import Statement
from miaforge.evaluate.report.tables import Table
from miaforge.evaluate.report.text import counted, listed, printable

_MOST_EXAMPLE_SETS = 6


@dataclass(frozen=True)
class Analysis:
    picture: Picture
    caption: str
    summary: Table
    table: Callable[[], Table]


class Contents:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = [confined(run) for run in runs]
        self._scores = [ScoreFile(run) for run in self.runs]
        self.results = [
            result
            for number, run in enumerate(self.runs)
            if run.metric_rows
            for result in results_of(run, number, self._scores[number])
        ]
        self._audits = [number for number, run in enumerate(self.runs) if "audit" in run.info]
        self._families = judge([one for one in self.results if one.run not in self._audits])
        self._ranked = panels.rankings(self.results)
        self.cells = [own for own in self._ranked if own[0].subset is not None]
        self._targets = [own for own in self.cells if not own[0].is_control]

    @property
    def title(self) -> str:
        names = (
            (run.info.get("study") or {}).get("name") or PurePath(run.info.get("data") or "").name
            for run in self.runs
        )
        return "Audit" if len(self._audits) == len(self.runs) else listed(filter(None, names))

    @property
    def extent(self) -> str:
        models = [name for run in self.runs for name in run.info.get("revisions") or ()]
        controls = {own[0].model for own in self._ranked if own[0].is_control}
        counts = {
            "run": len(self.runs),
            "subset": len({own[0].subset for own in self.cells}),
            "attack": len({one.attack for one in self.results}),
        }
        parts = [counted(count, noun) for noun, count in counts.items() if count > 1]
        targets = [name for name in models if name not in controls]
        return " · ".join(filter(None, [listed(targets), *parts]))

    @cached_property
    def statements(self) -> list[tuple[str, Statement]]:
        """Each with the run that it is about, if it is about one of several."""
        found = []
        if self._families[0].results:
            found.append(("", statement.attack_statement(*self._families, self._where)))
        for number, run in enumerate(self.runs):
            name = self.run_name(number)
            if number in self._audits:
                audit, level = run.info["audit"], run.info["audit_settings"]["level"]
                found.append((name, statement.audit_statement(audit, level, len(self._audits))))
            elif not run.metric_rows:
                found.append((name, statement.UNLABELLED))
        return found

    @property
    def cautions(self) -> list[str]:
        own = [caution for _, one in self.statements for caution in one.cautions]
        return [*statement.failures(self.runs), *own]

    @property
    def validity(self) -> tuple[str, str] | None:
        return statement.validity(self.runs, self.results)

    @cached_property
    def rankings(self) -> list[Ranking]:
        """Every mean and target cell of a small run; of a large one, the means and the best."""
        means = [own for own in self._ranked if own[0].subset is None and not own[0].is_control]
        count = MOST_RANKINGS if len(self._targets) <= MOST_RANKINGS or not means else 1
        chosen = [*panels.strongest(means, MOST_RANKINGS), *panels.strongest(self._targets, count)]
        return [Ranking(self._title(own[0]), own) for own in chosen]

    @property
    def selection(self) -> str:
        if len(self._targets) <= MOST_RANKINGS:
            return ""
        return (
            f"Of {len(self._targets):,} cells, each one model on one subset, this page shows "
            "summaries and the best. metrics.csv has them all."
        )

    @property
    def overview(self) -> Table | None:
        return panels.overview(self.rankings) if len(self.rankings) > 1 else None

    @cached_property
    def plots(self) -> list[Plots]:
        chosen = [("", own) for own in self._targets]
        if len(chosen) > MOST_PLOTTED:
            chosen = [
                ("The best cell: ", panels.strongest(self._targets, 1)[0]),
                ("A typical cell: ", panels.typical(self._targets)),
            ]
        found = [
            panels.cell_plots(
                why + self._title(own[0]), own, self._scores[own[0].run], self.classes(own[0].run)
            )
            for why, own in chosen
        ]
        found += [panels.unlabelled_plots(*cell) for cell in self._unlabelled]
        return [one for one in found if one.pictures]

    @cached_property
    def run_tables(self) -> list[Table]:
        """Those that only some kinds of run have."""
        tables = [panels.quartiles(*cell) for cell in self._unlabelled]
        for number, run in enumerate(self.runs):
            for one in (*provenance.suspect_documents(run), *provenance.failed_parts(run)):
                tables.append(
                    Table(self._titled(number, one.title), one.header, one.rows, one.note)
                )
        return tables

    @cached_property
    def analyses(self) -> list[Analysis]:
        return [
            Analysis(
                Picture(title, f"{one.title}. {one.caption}", one.figure),
                one.caption,
                Table.of_frame(f"{title}, summary", one.summary),
                partial(Table.of_frame, title, one.table),
            )
            for number, run in enumerate(self.runs)
            for one in analyses_of(run)
            for title in [self._titled(number, one.title)]
        ]

    def examples(self) -> Iterator[tuple[str, tuple[str, str], list[examples.Example]]]:
        """Those of the cells that the page shows come first."""
        ranked = {(one.best.run, one.best.subset, one.best.model) for one in self.rankings}
        stored = [
            (number, key, own)
            for number, run in enumerate(self.runs)
            for key, own in examples.examples_of(run).items()
        ]
        stored.sort(key=lambda one: (one[0], *one[1][:2]) not in ranked)
        for number, (subset, model, attack), own in stored[:_MOST_EXAMPLE_SETS]:
            title = f"{self._cell_title(number, subset, model)}, by {printable(attack)}"
            yield title, self.classes(number), examples.marked(own)

    def facts(self) -> list[tuple[str, provenance.Facts]]:
        return [(self.run_name(at), provenance.facts_of(run)) for at, run in enumerate(self.runs)]

    def classes(self, run: int) -> tuple[str, str]:
        if run in self._audits:
            return "suspect passages", "unseen passages"
        return "members", "non-members"

    def run_name(self, run: int) -> str:
        return f"Run {run + 1}" if len(self.runs) > 1 else ""

    @cached_property
    def _unlabelled(self) -> list[tuple[str, dict[str, Sample]]]:
        return [
            (self._cell_title(number, *key), samples)
            for number, run in enumerate(self.runs)
            if not run.metric_rows
            for key, samples in islice(self._scores[number], MOST_PLOTTED)
        ]

    def _titled(self, run: int, title: str) -> str:
        return ": ".join(filter(None, [self.run_name(run), title]))

    def _cell_title(self, run: int, subset: str, model: str) -> str:
        place = f" on {printable(subset)}" * (subset != "default")
        return self._titled(run, printable(model) + place)

    def _title(self, result: Result) -> str:
        title = self._cell_title(result.run, result.subset or "default", result.model)
        return title + f", mean over {counted(result.subsets, 'subset')}" * (result.subset is None)

    def _where(self, result: Result) -> str:
        alone = len(self._targets) == 1 and not result.is_control
        return "" if alone else f" ({self._title(result)})"
