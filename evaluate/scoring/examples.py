"""A few texts for the report, with their least likely tokens or longest regenerated run marked."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from miaforge.core.roc import auroc
from miaforge.core.runs import GENERATIONS_FILE
from miaforge.evaluate.attacks.base import SamplingAttack
from miaforge.evaluate.attacks.outside import OutsideScores
from miaforge.evaluate.generation.given import settings_of
from miaforge.evaluate.models.lineup import Lineup
from miaforge.evaluate.models.samples import OK
from miaforge.evaluate.scoring.cells import Cell
from miaforge.evaluate.text.matching import compare
from miaforge.evaluate.values import Passage, share_size

_MARKED_SHARE = 0.2  # Min-K%'s
_MAX_CHARACTERS = 1500
Example = dict[str, Any]


class Pick(NamedTuple):
    """A row that the report will show, before it is marked."""

    example: Example
    attack: Any
    passage: Passage  # not yet cut to the context


def choose_examples(cell: Cell, count: int, sampling: bool) -> list[Pick]:
    """The top members, the top non-members and the last members under the best attack.

    That is the best of the attacks on continuations if `sampling`, and of the others if not.
    """
    scores = {
        name: cell.scores.values[index]
        for index, (name, attack) in enumerate(cell.attacks.items())
        if (isinstance(attack, SamplingAttack) if sampling else attack.access != "text")
        # No token or span accounts for a score that was learnt, or made elsewhere.
        if not (attack.learns or isinstance(attack, OutsideScores))
    }
    if not scores or not count:
        return []
    is_member, rows = cell.labels, cell.rows
    best = max(scores, key=lambda name: np.nan_to_num(auroc(scores[name], is_member)))
    ranked = np.argsort(-scores[best], kind="stable")
    ranked = ranked[~np.isnan(scores[best][ranked])]
    members, others = ranked[is_member[ranked]], ranked[~is_member[ranked]]
    passages, indexes = cell.evaluation.benchmark.data.passages, cell.subset.passages[cell.reported]
    picks = []
    for row in dict.fromkeys([*members[:count], *others[:count], *members[-count:]]):
        example = {
            "subset": cell.subset.name,
            "model": cell.evaluation.model_name,
            "attack": best,
            "id": rows["id"][row].as_py(),
            "label": rows["label"][row].as_py(),
            "score": float(scores[best][row]),
        }
        picks.append(Pick(example, cell.attacks[best], passages[indexes[row]]))
    return picks


def mark_tokens(picks: Sequence[Pick], lineup: Lineup) -> list[Example]:
    """Asking the model again about a few texts is cheap, unless a server would bill it."""
    model = lineup.target
    if not picks or (model.is_paid and model.cache.folder is None):
        return []
    examples = []
    for pick, passage in zip(picks, lineup.fit([pick.passage for pick in picks])[0], strict=True):
        [stats] = model.likelihoods([("", passage)])
        if stats is not None:
            spans = model.token_spans([passage])[0].tolist()
            size = share_size(_MARKED_SHARE, len(stats))
            lowest = np.sort(stats.log_probs.argsort(kind="stable")[:size]).tolist()
            marks = [[*spans[at], round(float(stats.log_probs[at]), 2)] for at in lowest]
            lead = passage.prompt or ""
            examples.append(_marked(pick.example, "tokens", lead, passage.text, marks))
    return examples


def mark_regenerated(picks: Sequence[Pick], folder: Path) -> list[Example]:
    """From the run's own samples, once they are written to `folder`."""
    if not (folder / GENERATIONS_FILE).is_file():
        return []
    examples = []
    for example, attack, passage in picks:
        same_row = [(name, "=", example[name]) for name in ("subset", "model", "id")]
        settings = settings_of(attack.continuations(passage))
        for row in pq.read_table(folder / GENERATIONS_FILE, filters=same_row).to_pylist():
            pairs = zip(row["generations"], row["outcomes"], strict=True)
            samples = tuple(text for text, outcome in pairs if outcome == OK)[: attack.samples]
            if samples and settings.items() <= row.items():
                best = int(compare(row["suffix"], samples).lcs_char.argmax())
                marks = [[*_longest_match(row["suffix"], samples[best]), None]]
                example["generation"] = samples[best][:_MAX_CHARACTERS]
                examples.append(
                    _marked(example, "regenerated", row["prompt"], row["suffix"], marks)
                )
                break
    return examples


def _longest_match(suffix: str, sample: str) -> tuple[int, int]:
    """Where the longest run of characters that both have lies in the part of `suffix` shown."""
    shown = suffix[:_MAX_CHARACTERS], sample[:_MAX_CHARACTERS]
    start, _, size = SequenceMatcher(None, *shown, autojunk=False).find_longest_match()
    return start, start + size


def _marked(example: Example, kind: str, lead: str, text: str, marks: list[Any]) -> Example:
    shown = text[:_MAX_CHARACTERS]
    inside = ([max(start, 0), min(end, len(shown)), value] for start, end, value in marks)
    return {
        **example,
        "generation": example.get("generation"),
        "kind": kind,
        "lead": lead if len(lead) <= _MAX_CHARACTERS else "…" + lead[-_MAX_CHARACTERS:],
        "text": shown if shown == text else shown + "…",
        "marks": [mark for mark in inside if mark[0] < mark[1]],
    }
