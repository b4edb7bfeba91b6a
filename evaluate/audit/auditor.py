"""The models of an audit, and the tests that are put to them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from miaforge.core.console import notify
from miaforge.core.roc import Floats
from miaforge.core.runs import AUDIT_METHOD, GENERATIONS_FILE, SCORES_FILE, Run
from miaforge.core.words import first_words
from miaforge.evaluate.audit import order, regeneration
from miaforge.evaluate.audit.comparison.conclusion import PassageScores, compare_sets, score_matrix
from miaforge.evaluate.audit.comparison.passages import Cutting, Passages
from miaforge.evaluate.audit.documents import Documents
from miaforge.evaluate.audit.extraction import Scan, scan
from miaforge.evaluate.audit.findings import AuditFindings
from miaforge.evaluate.audit.replies import lost_shares_in_file
from miaforge.evaluate.audit.statements import why_no_order_test
from miaforge.evaluate.generation.sampler import Sampler
from miaforge.evaluate.inputs.rows import passages_of
from miaforge.evaluate.models.model import Model
from miaforge.evaluate.scoring.run import PlannedRun
from miaforge.evaluate.scoring.run_folder import validity_entry
from miaforge.evaluate.values import Passage
from miaforge.validity import summaries
from miaforge.validity.fluency import FluencyScores, NoFluencyError

RUNNING_TEXT = "all rows as running text"


class Auditor:
    """Runs an audit's tests.

    Args:
        run: It has the target's evaluation, and then the control's if there is one.
        suspects: The documents in question.
        level: The accepted rate of false alarms.
        cutting: How much of a document is compared, or is asked of an API.
    """

    def __init__(
        self, run: PlannedRun, suspects: Documents, level: float, cutting: Cutting
    ) -> None:
        self._run, self._suspects, self._level, self._cutting = run, suspects, level, cutting
        self._selection = run.benchmark.selection
        self._target, *controls = (evaluation.target for evaluation in run.evaluations)
        self._control = controls[0] if controls else None
        self._fluency_gap = ""
        self._fluency_status: str | None = None

    def with_unseen(self, passages: Passages, folder: Path) -> AuditFindings:
        """Compare the passages of both sets, whose scores are in `folder`."""
        [subset] = self._run.benchmark.data.subsets
        blind = self._run.benchmark.blind(subset)
        documents = passages_of(self._suspects.table, score_prompt=False)
        # Extraction sees a few memorised documents among many, which no test of the set can.
        extracted = None
        if self._target.has_weights:
            extracted = self._scan(list(map(self._opening, documents)))
        comparison = compare_sets(
            passages,
            self._passage_scores(passages, folder),
            lambda: blind.scores if blind.check.verdict == "leaky" else None,
            self._level,
            self._selection.seed,
        )
        return AuditFindings(
            self._suspects.names,
            [document.text for document in documents],
            extracted,
            comparison=comparison,
            blind_check=blind.check,
            fluency_gap=self._fluency_gap,
        )

    def alone(self) -> AuditFindings:
        """Run the order test and extraction, which need no unseen documents."""
        suspects, rows = self._suspects, self._suspects.rows
        names, documents = suspects.names, passages_of(suspects.table, score_prompt=False)
        order_test, order_test_gap = None, ""
        if len(rows) >= order.FEWEST_ROWS and self._has_log_probs:
            order_test = order.run_order_test(
                rows, self._target, self._baselines, self._level, self._selection.seed
            )
        elif len(rows) > 1:
            order_test_gap = why_no_order_test(len(rows))
            notify(order_test_gap)
        extracted = self._scan(documents)
        # Rows that are too short to try one by one may have been trained on one after another.
        has_short_rows = len(rows) > 1 and np.mean(extracted.examined[suspects.files :] == 0) > 0.5
        if has_short_rows and extracted.lost_share < 0.5:
            running = Passage(order.ROW_SEPARATOR.join(rows))
            extracted = extracted.followed_by(self._scan([running]))
            names, documents = [*names, RUNNING_TEXT], [*documents, running]
        return AuditFindings(
            names,
            [document.text for document in documents],
            extracted,
            order_test=order_test,
            order_test_gap=order_test_gap,
            fluency_gap=self._fluency_gap,
        )

    def is_outdated(self, earlier: Run) -> bool:
        """Whether the same scores might now be judged otherwise."""
        audit, fluency = earlier.info.get("audit", {}), self._run.fluency.name
        if audit.get("method") != AUDIT_METHOD or audit.get("fluency") == "unavailable":
            return True
        return bool(audit.get("fluency_model", fluency) != fluency)

    def fluency_facts(self) -> dict[str, str]:
        """For run.json, if the fluency model was needed."""
        if self._fluency_status is None:
            return {}
        return {"fluency_model": self._run.fluency.name, "fluency": self._fluency_status}

    def validity(self) -> dict[str, Any]:
        """That field of run.json. It must not call fluency unchecked, as the audit tests it."""
        [subset] = self._run.benchmark.data.subsets
        check = self._run.benchmark.blind(subset).check
        summary = summaries.summary(check, with_fluency=False)
        return {subset.name: {**validity_entry(check, subset), "summary": summary}}

    @property
    def _has_log_probs(self) -> bool:
        models = filter(None, [self._target, self._control])
        return not any(model.lacks("log-probabilities") for model in models)

    def _opening(self, document: Passage) -> Passage:
        """As many words as a comparison reads, so that books do not multiply its cost."""
        words = self._cutting.passage_words * self._cutting.max_passages
        return document._replace(text=first_words(document.text, words)[0])

    def _scan(self, documents: Sequence[Passage]) -> Scan:
        self._run.pool.unload_others(self._run.evaluations[0].lineup)
        if self._has_log_probs:
            return scan(documents, self._target, self._baselines)
        prompting, seed = self._run.evaluations[0].prompting, self._selection.seed
        return regeneration.scan_by_samples(
            documents,
            Sampler(self._target, prompting, seed),
            Sampler(self._control, prompting, seed) if self._control else None,
            self._baselines,
            self._cutting.max_passages,
            self._run.options.samples or regeneration.SAMPLES,
        )

    def _baselines(self) -> dict[str, Model]:
        """The models with log-probabilities that saw none of the documents, by role."""
        models = {}
        if self._fluency_scores(["A text that shows whether the model can be used."]):
            models["fluency"] = self._run.fluency.model
        if self._control and self._has_log_probs:
            models["control"] = self._control
        return models

    def _fluency_scores(self, texts: Sequence[str | Passage]) -> FluencyScores | None:
        self._run.pool.close()  # the target makes room
        try:
            self._run.fluency.require_independent(self._target.checkpoint)
            scores = self._run.fluency.score(texts)
        except NoFluencyError as error:
            self._fluency_gap, self._fluency_status = str(error), error.status
            return None
        self._fluency_status = "checked"
        return scores

    def _passage_scores(self, passages: Passages, folder: Path) -> PassageScores:
        table, ids = pq.read_table(folder / SCORES_FILE), passages.table["id"]
        target, is_reached = score_matrix(table, self._target.checkpoint.name, ids)
        control = None
        if self._control:
            control, reached_control = score_matrix(table, self._control.checkpoint.name, ids)
            is_reached &= reached_control
        fluency = self._fluency_scores(passages_of(passages.table, self._selection.score_prompt))
        lost_replies = self._lost_replies(passages, folder / GENERATIONS_FILE)
        return PassageScores(target, control, fluency, is_reached, lost_replies)

    def _lost_replies(self, passages: Passages, generations: Path) -> Floats | None:
        """None if some attack needs no reply."""
        only_samples = all(chosen.attack.access == "text" for chosen in self._run.attacks)
        if not only_samples or not generations.is_file():
            return None
        return lost_shares_in_file(generations, self._target.checkpoint.name, passages.table["id"])
