"""Writes the files of a run folder (docs/run-format.md), for runs and studies alike."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from miaforge.core.console import progress
from miaforge.core.errors import MiaforgeError, cause_of
from miaforge.core.output import Output
from miaforge.core.runs import (
    EXAMPLES_FILE,
    GENERATIONS_FILE,
    REPORT_FILE,
    SCORE_SCHEMA,
    Run,
    score_writer,
    write_metrics,
)
from miaforge.evaluate.attacks.registry import settings_of
from miaforge.evaluate.generation.outcomes import REFUSALS
from miaforge.evaluate.generation.saving import GenerationRows, SampleFiles
from miaforge.evaluate.inputs.benchmark import BenchmarkInputs
from miaforge.evaluate.inputs.rows import Subset
from miaforge.evaluate.scoring.canary_bounds import CanaryBounds
from miaforge.evaluate.scoring.cells import Cell
from miaforge.evaluate.scoring.evaluation import Evaluation
from miaforge.evaluate.scoring.examples import Example, Pick, mark_regenerated
from miaforge.evaluate.scoring.metrics import metric_rows
from miaforge.evaluate.scoring.refusals import refusal_rates
from miaforge.validity.check import Check


def benchmark_fields(benchmarks: Sequence[BenchmarkInputs]) -> dict[str, Any]:
    """What run.json says of the subsets, whichever models scored them."""
    subsets = [subset for benchmark in benchmarks for subset in benchmark.data.subsets]
    validity = {}
    with progress("Blind baselines", len(subsets), "subset") as bar:
        for benchmark in benchmarks:
            for subset in benchmark.data.subsets if benchmark.data.labelled else ():
                validity[subset.name] = validity_entry(benchmark.blind(subset).check, subset)
                bar.update()
    return {
        "factors": {subset.name: subset.factors for subset in subsets if subset.factors},
        "validation_ids": {
            subset.name: subset.rows["id"].filter(subset.validation).to_pylist()
            for subset in subsets
            if subset.validation.any()
        },
        "validity": validity,
    }


def validity_entry(check: Check, subset: Subset) -> dict[str, Any]:
    found, summary = check.findings, check.summary
    checked, scored = found.members + found.nonmembers, int((~subset.validation).sum())
    if check.baseline and checked != scored:
        summary += (
            f" The check read {checked:,} rows; the blind AUROC beside each attack is for only "
            "those that it scored."
        )
    return {"verdict": check.verdict, "baseline": check.baseline, "summary": summary}


def finish_run(folder: Output, fields: Mapping[str, Any], report: bool = True) -> None:
    """Draw the report and move the folder into place, even if the drawing fails."""
    versions = {name: version(name) for name in ("torch", "transformers", "numpy")}
    info = {"miaforge_version": version("miaforge"), **fields, "versions": versions}
    try:
        if refusals := list(refusal_rates(folder.staging)):
            info["refusals"] = refusals
        if report:
            info |= _draw_report(folder.staging, info)
    except Exception as error:
        raise MiaforgeError(
            f"the scores are saved in {folder.shown}, but the report could not be drawn "
            f"({cause_of(error)})"
        ) from error
    finally:
        folder.commit(info)


def _draw_report(folder: Path, info: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the page's conclusion, as fields of run.json."""
    from miaforge.evaluate.report.contents import Contents
    from miaforge.evaluate.report.page import write_page

    files = [file.name for file in folder.iterdir()]
    contents = Contents([Run(folder, {**json.loads(json.dumps(info)), "files": files})])
    write_page(contents, folder / REPORT_FILE)
    opening = [line for _, said in contents.statements for line in (said.headline, *said.sentences)]
    answers = [asdict(answer) for _, _, answer in contents.conclusions]
    return {"statement": [*opening, *contents.cautions], "answer": next(iter(answers), None)}


class ResultFiles:
    """A run's scores, with a row group for each cell; and its metrics, samples and examples."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._scores = score_writer(folder)
        self._metrics: list[dict[str, Any]] = []
        self._canaries = CanaryBounds()
        self._samples = SampleFiles(folder)
        self._generation_rows: GenerationRows | None = None
        self.examples: list[Example] = []
        self.sampled_examples: list[Pick] = []  # marked once all samples are written

    def add_cell(self, cell: Cell) -> None:
        if not cell.reported.any():
            return
        table = pa.concat_tables(_score_tables(cell))
        self._scores.write_table(table, row_group_size=len(table))
        if cell.evaluation.benchmark.data.labelled:
            rows = _metrics(cell)
            self._metrics += rows
            self._canaries.add(cell, rows)

    def add_samples(self, evaluation: Evaluation, tables: Mapping[str, pa.Table]) -> None:
        """`tables` are a unit's, by file name."""
        for name, table in tables.items():
            if name == GENERATIONS_FILE:
                if not self._generation_rows or self._generation_rows.key != evaluation.key:
                    self._generation_rows = GenerationRows(
                        evaluation.key, evaluation.benchmark.data
                    )
                table = self._generation_rows.of(table)
            self._samples.add(name, table)

    def close(self) -> None:
        self._scores.close()
        self._samples.close()
        if self._metrics:
            self._canaries.fill_in()
            write_metrics(self._folder, self._metrics)
        if examples := self.examples + mark_regenerated(self.sampled_examples, self._folder):
            (self._folder / EXAMPLES_FILE).write_bytes(orjson.dumps(examples))


def _score_tables(cell: Cell) -> Iterator[pa.Table]:
    rows, scores = cell.rows, cell.scores
    for index, attack in enumerate(cell.attacks):
        names = {"subset": cell.subset.name, "model": cell.evaluation.model_name, "attack": attack}
        columns = {
            **{name: pa.repeat(value, len(rows)) for name, value in names.items()},
            **{name: rows[name] for name in rows.column_names},
            "score": pa.array(scores.values[index], mask=np.isnan(scores.values[index])),
            "reason": scores.reasons[index],
            "truncated": scores.partial[index],
        }
        yield pa.table(columns, schema=SCORE_SCHEMA)


def _metrics(cell: Cell) -> list[dict[str, Any]]:
    evaluation, subset, labels = cell.evaluation, cell.subset, cell.labels
    blind = evaluation.benchmark.blind(subset)
    figures = metric_rows(
        cell.scores.values,
        labels,
        cell.rows["group"].to_pylist(),
        None if blind.scores is None else blind.scores[cell.reported],
        [attack.learns for attack in cell.attacks.values()],
    )
    return [
        {
            "subset": subset.name,
            "model": evaluation.model_name,
            "attack": name,
            **figures[index],
            **_refusals(cell.scores.reasons[index], labels),
            "truncated": int(cell.scores.partial[index].sum()),
            "verdict": blind.check.verdict,
            "labels_hold": evaluation.labels_hold(subset),
            "random_labels": "yes" if evaluation.benchmark.data.has_random_labels else "",
            "settings": json.dumps(settings_of(attack)),
        }
        for index, (name, attack) in enumerate(cell.attacks.items())
    ]


def _refusals(reasons: NDArray[np.object_], labels: NDArray[np.bool]) -> dict[str, int]:
    refused = np.logical_or.reduce([reasons == reason for reason in REFUSALS])
    return {
        "members_refused": int(np.sum(refused & labels)),
        "nonmembers_refused": int(np.sum(refused & ~labels)),
    }
