"""What run.json says of how a run's inputs were made, so that it can be repeated."""

from collections.abc import Sequence
from typing import Any

from miaforge.core.benchmark import load_benchmark
from miaforge.core.command_line import command_line
from miaforge.core.declaring import Options
from miaforge.core.history import step_line, step_summaries
from miaforge.evaluate.scoring.evaluation import Evaluation

_PLANT_FIELDS = ("base", "base_revision", "training", "members")


def origin_fields(options: Options, evaluations: Sequence[Evaluation]) -> dict[str, Any]:
    """The command, the steps that built each benchmark, and how each planted model was trained."""
    built, planted = {}, {}
    for benchmark in dict.fromkeys(evaluation.benchmark for evaluation in evaluations):
        if benchmark.data.folder:
            manifest = load_benchmark(benchmark.data.folder).manifest
            built[benchmark.name] = list(map(step_line, step_summaries(manifest)))
    for evaluation in evaluations:
        checkpoint = evaluation.target.checkpoint
        if checkpoint.planted_subsets:
            record = checkpoint.plant_record
            planted[checkpoint.name] = {name: record.get(name) for name in _PLANT_FIELDS}
    return {"command": command_line(options), "built": built, "planted": planted}
