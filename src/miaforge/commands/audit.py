"""miaforge audit: were these documents trained on?"""

import time
from contextlib import closing
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from miaforge.core.declaring import Option, declared_in, takes
from miaforge.core.errors import InputError
from miaforge.core.options import PathLike
from miaforge.evaluate.options import RunOptions, ScorePrompt, Seed, Selection

if TYPE_CHECKING:
    import pyarrow as pa

    from miaforge.core.runs import Run
    from miaforge.evaluate.audit.comparison.passages import Cutting
    from miaforge.evaluate.audit.documents import Documents
    from miaforge.evaluate.scoring.run import PlannedRun

# Only the comparison of two sets runs attacks, and these options are for attacks.
_NEED_UNSEEN = (
    *("attacks", "settings", "reference", "paraphraser", "shots", "member_shots", "corpus"),
    *("generations", "token_budget", "score_prompt"),
)


@dataclass(frozen=True)
class AuditOptions(RunOptions):
    command = "audit"

    docs: Annotated[
        Any, Option("The suspect documents: files or folders.", positional=True, repeated=True)
    ]
    unseen: Annotated[
        Any,
        Option(
            "Documents like the suspects, and as polished, that the model never saw. Without them, "
            "the audit looks for reproduced passages, and tests the order of a file's rows.",
            repeated=True,
        ),
    ] = None
    model: Annotated[Any, Option("A Hub id[@revision], a folder, or a name on a server.")] = None
    output: Annotated[PathLike | None, Option("The folder to write.")] = None
    _: KW_ONLY
    control: Annotated[
        Any, Option("A model that saw none of the documents, such as the base of a fine-tune.")
    ] = None
    level: Annotated[
        float, Option("The accepted rate of false alarms.", minimum=0.00001, maximum=0.999)
    ] = 0.01
    passage_words: Annotated[int, Option("Words in a compared passage.", minimum=2)] = 128
    max_passages: Annotated[
        int, Option("Passages of each document to compare, or to ask an API for.", minimum=1)
    ] = 16
    score_prompt: ScorePrompt = False
    seed: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output is None:
            raise InputError("name the folder to write with -o")
        if isinstance(self.model, list | tuple):
            raise InputError("an audit takes one model")
        if self.model is None and self.generations is None:
            raise InputError("name the model to audit with --model")
        if self.unseen is None:
            self._refuse_options_of_attacks()

    @property
    def cutting(self) -> "Cutting":
        from miaforge.evaluate.audit.comparison.passages import Cutting

        return Cutting(self.passage_words, self.max_passages)

    def _refuse_options_of_attacks(self) -> None:
        for option in declared_in(type(self)):
            if option.name not in _NEED_UNSEEN:
                continue
            value = getattr(self, option.name)
            is_given = value is not None if option.default is None else bool(value)
            if is_given:
                raise InputError(
                    f"{option.flag} needs --unseen: without it an audit runs no attack but "
                    "extraction and the order test, whose only other model is --control"
                )


@takes(AuditOptions)
def audit(options: AuditOptions) -> "Run":
    """Test whether `model` was trained on `docs`.

    The finding is in `info["audit"]` of the run. Its documents.csv has a row for each document,
    and its reproduced.jsonl the passages that the model reproduces. docs/audit.md has the method.
    """
    from miaforge.evaluate.audit.documents import read_documents

    suspects = read_documents(options.docs, options.columns, "DOCS")
    if options.unseen is None:
        return _audit_alone(suspects, options)
    return _audit_against(
        suspects, read_documents(options.unseen, options.columns, "--unseen"), options
    )


def _audit_against(suspects: "Documents", unseen: "Documents", options: AuditOptions) -> "Run":
    import pyarrow.parquet as pq

    from miaforge.builders.exporting import write_csv
    from miaforge.evaluate.audit import files
    from miaforge.evaluate.audit.auditor import Auditor
    from miaforge.evaluate.audit.comparison.passages import cut_passages

    passages = cut_passages(suspects, unseen, options.cutting)
    run = _planned(passages.table, options)
    auditor = Auditor(run, suspects, options.level, options.cutting)

    def add_findings(folder: Path) -> dict[str, Any]:
        findings = auditor.with_unseen(passages, folder)
        write_csv(files.documents_table(findings, unseen.names, passages), folder, "documents")
        files.write_reproduced(findings, folder)
        pq.write_table(passages.table, folder / "passages.parquet", compression="zstd")
        facts = {"dropped_passages": passages.drops, **auditor.fluency_facts()}
        return {"audit": {**findings.as_dict(), **facts}, "validity": auditor.validity()}

    with closing(run.fluency):
        return run.write(
            options.output or "", add_findings, _settings(options), auditor.is_outdated
        )


def _audit_alone(suspects: "Documents", options: AuditOptions) -> "Run":
    import pyarrow.parquet as pq

    from miaforge.builders.exporting import write_csv
    from miaforge.core.console import notify
    from miaforge.core.output import Output
    from miaforge.core.runs import RUN_FILE, SCORES_FILE, load_run
    from miaforge.evaluate.audit import files
    from miaforge.evaluate.audit.auditor import Auditor
    from miaforge.evaluate.scoring.run_folder import benchmark_fields, finish_run

    started = time.perf_counter()
    run = _planned(suspects.table.drop_columns("group"), options)
    auditor = Auditor(run, suspects, options.level, options.cutting)
    target = run.evaluations[0].target
    # The default attacks do not run, but they bring in the inputs that count, such as a template.
    identity = {**run.identity(run.attacks), "attacks": {}, **_settings(options)}
    identity["audit_settings"]["backend"] = target.backend_name
    if options.samples:
        identity["audit_settings"]["samples"] = options.samples
    output = Output(options.output or "", RUN_FILE, options.force)
    with output as folder, closing(run.pool), closing(run.fluency):
        is_paid_for = folder.holds(identity) and target.is_paid
        if is_paid_for and not auditor.is_outdated(load_run(folder.shown)):
            notify(f"{folder.shown} holds this run already; --force would pay for it again.")
            return load_run(folder.shown)
        findings = run.pool.in_one_dtype(auditor.alone)
        write_csv(files.documents_table(findings), folder.staging, "documents")
        files.write_reproduced(findings, folder.staging)
        scores = files.extraction_scores(findings, target.checkpoint.name)
        pq.write_table(scores, folder.staging / SCORES_FILE, compression="zstd")
        fields = {
            "data": run.benchmark.name,
            "labels_hold_for": None,
            **identity,
            **benchmark_fields([run.benchmark]),
            "skipped_attacks": {},
            "models": [evaluation.lineup.describe()[0] for evaluation in run.evaluations],
            "audit": {**findings.as_dict(), **auditor.fluency_facts()},
            "seconds": round(time.perf_counter() - started, 2),
        }
        finish_run(folder, fields, options.report)
    return load_run(folder.shown)


def _planned(rows: "pa.Table", options: AuditOptions) -> "PlannedRun":
    from miaforge.core.readers.columns import Columns
    from miaforge.evaluate.inputs.rows import load_data
    from miaforge.evaluate.scoring.run import PlannedRun

    selection = Selection(score_prompt=options.score_prompt, seed=options.seed)
    data = load_data(rows, Columns(), selection)
    data.is_audit = True
    return PlannedRun(data, selection, options.model, options.control, options)


def _settings(options: AuditOptions) -> dict[str, Any]:
    names = "level", "passage_words", "max_passages"
    return {"audit_settings": {name: getattr(options, name) for name in names}}
