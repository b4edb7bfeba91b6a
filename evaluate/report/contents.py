"""What the page and the export hold, for any number of runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import PurePath

from matplotlib.figure import Figure

from miaforge.core.phrases import counted
from miaforge.core.runs import Run
from miaforge.core.scores import CellReader
from miaforge.evaluate.analyses.catalog import start_analyses
from miaforge.evaluate.report import (
    answer,
    audits,
    canaries,
    examples,
    leakage_figures,
    panels,
    provenance,
    statement,
)
from miaforge.evaluate.report.answer import Answer
from miaforge.evaluate.report.breakdowns import breakdown_tables
from miaforge.evaluate.report.comparing import tied_with_best
from miaforge.evaluate.report.drawing import Picture
from miaforge.evaluate.report.judging import judge
from miaforge.evaluate.report.panels import MOST_PLOTTED, MOST_RANKINGS, Plots, Ranking
from miaforge.evaluate.report.reading import ScoredRows, ScoreFile, confined
from miaforge.evaluate.report.refusals import uneven_refusals
from miaforge.evaluate.report.results import Result, results_of
from miaforge.evaluate.report.statement import Statement
from miaforge.evaluate.report.steps import step_curves
from miaforge.evaluate.report.tables import Table
from miaforge.evaluate.report.text import listed, printable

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
        self._analyses = [start_analyses(run) for run in self.runs]
        self._scores = [ScoreFile(run) for run in self.runs]
        self.results = [
            result
            for number, run in enumerate(self.runs)
            if run.metric_rows
            for result in results_of(run.metric_rows, self._scores[number], number, _is_tuned(run))
        ]
        for result in self.results:
            info = self.runs[result.run].info
            subsets, revisions = (info.get(field) or {} for field in ("subsets", "revisions"))
            if result.subset in subsets and result.model in revisions:
                result.inputs = str(subsets[result.subset]), str(revisions[result.model])
        self._audits = [number for number, run in enumerate(self.runs) if "audit" in run.info]
        self._judged = [result for result in self.results if result.run not in self._audits]
        self._target_tests, self._control_tests = judge(self._judged)
        self._ranked = panels.rankings(self.results)
        self._cells = [ranked for ranked in self._ranked if ranked[0].subset is not None]
        self._targets = [ranked for ranked in self._cells if not ranked[0].is_control]
        self._shown = panels.without_earlier_checkpoints(self._targets)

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
        controls = {ranked[0].model for ranked in self._ranked if ranked[0].is_control}
        counts = {
            "run": len(self.runs),
            "subset": len({ranked[0].subset for ranked in self._cells}),
            "attack": len({result.attack for result in self.results}),
        }
        parts = [counted(count, noun) for noun, count in counts.items() if count > 1]
        targets = [name for name in models if name not in controls]
        return " · ".join(filter(None, [listed(targets), *parts]))

    @property
    def statements(self) -> list[tuple[str, Statement]]:
        return [(name, said) for name, said, _ in self.conclusions]

    @cached_property
    def conclusions(self) -> list[tuple[str, Statement, Answer]]:
        """In the field's terms and in plain words, after the run's name if it is one of several."""
        found = []
        if self._target_tests.results:
            said = statement.attack_statement(self._target_tests, self._control_tests, self._where)
            plain = answer.attack_answer(self._target_tests, said.standing)
            certainty = " ".join([plain.certainty, *statement.failures(self.runs)])
            finding = " ".join([*self._of_each_run(canaries.plain_finding), plain.finding])
            limits = " ".join([plain.limits, *self._of_each_run(canaries.plain_limit)])
            sentences = [*said.sentences, *self._of_each_run(canaries.epsilon_statement)]
            plain = replace(plain, finding=finding, certainty=certainty, limits=limits)
            found.append(("", replace(said, sentences=sentences), plain))
        for number, run in enumerate(self.runs):
            name = self.run_name(number)
            if number in self._audits:
                audit, level = run.info["audit"], run.info["audit_settings"]["level"]
                said = audits.audit_statement(audit, level, len(self._audits))
                found.append((name, said, answer.audit_answer(audit, said, level)))
            elif not run.metric_rows:
                found.append((name, statement.UNLABELLED, answer.UNLABELLED))
        return found

    @property
    def cautions(self) -> list[str]:
        stated = [caution for _, said in self.statements for caution in said.cautions]
        return [
            *statement.failures(self.runs),
            *(line for run in self.runs for line in uneven_refusals(run)),
            *stated,
        ]

    @property
    def validity(self) -> tuple[str, str] | None:
        """An audit has more checks than the blind one, and its statement gives their outcome."""
        return statement.validity(self.runs, self._judged)

    @property
    def control_differs(self) -> bool:
        """Whether a model that saw neither class is not at chance."""
        return bool(self._control_tests.having("signal", "reversed"))

    @cached_property
    def rankings(self) -> list[Ranking]:
        """Every mean and target cell of a small run; of a large one, the means and the best."""
        means = panels.without_earlier_checkpoints(
            ranked
            for ranked in self._ranked
            if ranked[0].subset is None and not ranked[0].is_control
        )
        count = MOST_RANKINGS if len(self._shown) <= MOST_RANKINGS or not means else 1
        averaged = {(ranked[0].run, ranked[0].model) for ranked in means}
        cells = panels.strongest(self._shown, count)
        if means:  # a model with one subset has no mean, so its cell stands among them
            means += [
                ranked
                for ranked in self._shown
                if (ranked[0].run, ranked[0].model) not in averaged and ranked not in cells
            ]
        chosen = [*panels.strongest(means, MOST_RANKINGS), *cells]
        readers = [CellReader(run) for run in self.runs]
        return [
            Ranking(self._title(ranked[0]), ranked, tied_with_best(ranked, readers[ranked[0].run]))
            for ranked in chosen
        ]

    @property
    def selection(self) -> str:
        if len(self._shown) <= MOST_RANKINGS:
            return ""
        return (
            f"Of {len(self._targets):,} cells, each one model on one subset, this page shows "
            "summaries and the best. metrics.csv has them all."
        )

    @property
    def overview(self) -> Table | None:
        return panels.overview(self.rankings) if len(self.rankings) > 1 else None

    @property
    def all_results(self) -> Table:
        return panels.all_results(self.results)

    @cached_property
    def plots(self) -> list[Plots]:
        chosen = [("", ranked) for ranked in self._shown]
        if len(chosen) > MOST_PLOTTED:
            chosen = [
                ("The best cell: ", panels.strongest(self._shown, 1)[0]),
                ("A typical cell: ", panels.typical(self._shown)),
            ]
        found = [
            panels.cell_plots(
                why + self._title(ranked[0]),
                ranked,
                self._scores[ranked[0].run],
                self.classes(ranked[0].run),
            )
            for why, ranked in chosen
        ]
        found += [panels.unlabelled_plots(*cell) for cell in self._unlabelled]
        return [plots for plots in found if plots.pictures]

    @cached_property
    def run_tables(self) -> list[Table]:
        """Those that only some kinds of run have."""
        tables = [panels.quartiles(*cell) for cell in self._unlabelled]
        for number, run in enumerate(self.runs):
            makers = canaries.epsilon_tables, audits.suspect_documents, provenance.failed_parts
            for table in (table for tables_of in makers for table in tables_of(run)):
                tables.append(replace(table, title=self._titled(number, table.title)))
        return tables

    @cached_property
    def strips(self) -> list[tuple[str, audits.Strips]]:
        found = ((number, audits.strips_of(self.runs[number])) for number in self._audits)
        title = "What the model reproduces"
        return [(self._titled(number, title), strips) for number, strips in found if strips]

    @cached_property
    def steps(self) -> list[Analysis]:
        return [
            self._analysis(number, curve.table, partial(leakage_figures.by_step, curve))
            for number, run in enumerate(self.runs)
            for curve in step_curves(run)
        ]

    @cached_property
    def breakdowns(self) -> list[Analysis]:
        return [
            self._analysis(number, table, partial(leakage_figures.by_value, table))
            for number, run in enumerate(self.runs)
            for table in breakdown_tables(run)
        ]

    @cached_property
    def analyses(self) -> list[Analysis]:
        return [
            Analysis(
                Picture(title, f"{analysis.title}. {analysis.caption}", analysis.figure),
                analysis.caption,
                Table.of_frame(f"{title}, summary", analysis.summary),
                partial(Table.of_frame, title, analysis.table),
            )
            for number, analyses_of_run in enumerate(self._analyses)
            for analysis in analyses_of_run()
            for title in [self._titled(number, analysis.title)]
        ]

    def examples(self) -> Iterator[tuple[str, tuple[str, str], list[examples.Example]]]:
        """Those of the cells that the page shows come first."""
        ranked = {
            (ranking.best.run, ranking.best.subset, ranking.best.model) for ranking in self.rankings
        }
        stored = [
            (number, key, texts)
            for number, run in enumerate(self.runs)
            for key, texts in examples.examples_of(run).items()
        ]
        stored.sort(key=lambda entry: (entry[0], *entry[1][:2]) not in ranked)
        for number, (subset, model, attack), texts in stored[:_MOST_EXAMPLE_SETS]:
            title = f"{self._cell_title(number, subset, model)}, by {printable(attack)}"
            yield title, self.classes(number), examples.marked(texts)

    def methods(self) -> list[tuple[str, provenance.Facts, provenance.Facts]]:
        """For each run: its name, what is needed to repeat it, and its other facts."""
        return [
            (self.run_name(number), provenance.repeating(run), provenance.facts_of(run))
            for number, run in enumerate(self.runs)
        ]

    def classes(self, run: int) -> tuple[str, str]:
        if run in self._audits:
            return "suspect passages", "unseen passages"
        return "members", "non-members"

    def run_name(self, run: int) -> str:
        return f"Run {run + 1}" if len(self.runs) > 1 else ""

    @cached_property
    def _unlabelled(self) -> list[tuple[str, dict[str, ScoredRows]]]:
        return [
            (self._cell_title(number, *key), samples)
            for number, run in enumerate(self.runs)
            if not run.metric_rows and number not in self._audits
            for key, samples in islice(self._scores[number], MOST_PLOTTED)
        ]

    def _analysis(self, run: int, table: Table, draw: Callable[[], Figure]) -> Analysis:
        """A table with the figure that shows it."""
        titled = replace(table, title=self._titled(run, table.title))
        picture = Picture(titled.title, f"{titled.title}. The table has the figures.", draw)
        return Analysis(picture, table.note, titled, lambda: titled)

    def _of_each_run(self, words_of: Callable[[Run], str]) -> Iterator[str]:
        for number, run in enumerate(self.runs):
            if words := words_of(run):
                yield self._titled(number, words)

    def _titled(self, run: int, title: str) -> str:
        return ": ".join(filter(None, [self.run_name(run), title]))

    def _cell_title(self, run: int, subset: str, model: str) -> str:
        place = "" if subset == "default" else f" on {printable(subset)}"
        return self._titled(run, printable(model) + place)

    def _title(self, result: Result) -> str:
        title = self._cell_title(result.run, result.subset or "default", result.model)
        if result.subset is None:
            return f"{title}, mean over {counted(result.subsets, 'subset')}"
        return title

    def _where(self, result: Result) -> str:
        alone = len({ranked[0].cell for ranked in self._targets}) == 1 and not result.is_control
        return "" if alone else f" ({self._title(result)})"


def _is_tuned(run: Run) -> bool:
    return bool((run.info.get("options") or {}).get("tune"))
