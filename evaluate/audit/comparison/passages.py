"""An audit's two sets of documents, cut into labelled passages."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from miaforge.core.errors import InputError
from miaforge.core.roc import Mask
from miaforge.core.words import word_runs
from miaforge.evaluate.audit.comparison.permutation import Indexes
from miaforge.evaluate.audit.documents import Documents
from miaforge.validity.units import find_units

SETS = ("unseen", "suspect")  # by label


@dataclass(frozen=True)
class Cutting:
    passage_words: int
    max_passages: int

    def passages(self, text: str) -> list[str]:
        """Spread evenly over the text. A last, shorter piece counts only if it is the only one."""
        runs = list(word_runs(text, self.passage_words))
        whole = [run for run in runs if run.words == self.passage_words] or runs
        chosen = np.linspace(0, len(whole) - 1, min(len(whole), self.max_passages)).round()
        return [text[whole[index].start : whole[index].end] for index in chosen.astype(int)]


@dataclass(frozen=True)
class Passages:
    """An entry for each passage. Documents are numbered through the suspects, then the unseen.

    Attributes:
        table: The rows to score: id, text, label, group and any chat columns.
        documents: Each passage's document.
        units: Each passage's unit.
        is_compared: False for the passages of an unseen document that nearly copies a suspect.
        drops: How many passages were left out, by reason.
        document_count: Of both sets, those with no passage included.
    """

    table: pa.Table
    documents: Indexes
    units: Indexes
    is_compared: Mask
    drops: dict[str, int]
    document_count: int


def cut_passages(suspects: Documents, unseen: Documents, cutting: Cutting) -> Passages:
    """A passage counts once, since copies would pass for independent evidence."""
    _check_sets(suspects, unseen)
    texts = [*suspects.texts, *unseen.texts]
    labels = (np.arange(len(texts)) < len(suspects)).astype(np.int64)
    given = pa.concat_tables([suspects.table, unseen.table], promote_options="default")
    groups = [
        f"{SETS[label]}/{group}"
        for label, group in zip(labels, given["group"].to_pylist(), strict=True)
    ]
    units = np.unique(find_units(texts, groups, labels), return_inverse=True)[1]

    # A chat row is one passage: its response means little without its prompt.
    pieces = [
        (document, piece)
        for document, text in enumerate(texts)
        for piece in ([text] if suspects.chat_columns else cutting.passages(text))
    ]
    owners = np.array([document for document, _ in pieces], np.intp)
    passages = [piece for _, piece in pieces]
    reasons = _reasons_to_drop(passages, labels[owners], units[owners])
    kept = [number for number, reason in enumerate(reasons) if reason is None]
    owners = owners[kept]
    for label, flag in ((1, "DOCS"), (0, "--unseen")):
        if label not in labels[owners]:
            raise InputError(f"{flag} holds no text of its own")

    names, counts, ids = [*suspects.names, *unseen.names], Counter[str](), []
    for document in owners.tolist():
        name = f"{SETS[labels[document]]}/{names[document]}"
        counts[name] += 1
        ids.append(f"{name}#{counts[name]}")
    columns = {
        "id": ids,
        "text": [passages[number] for number in kept],
        "label": labels[owners],
        "group": [groups[document] for document in owners],
        **{name: given[name].take(owners) for name in given.column_names[3:]},
    }
    is_compared = (labels == 1) | ~np.isin(units, units[: len(suspects)])
    drops = Counter(filter(None, reasons))
    return Passages(
        pa.table(columns), owners, units[owners], is_compared[owners], dict(drops), len(texts)
    )


def _check_sets(suspects: Documents, unseen: Documents) -> None:
    if bool(suspects.chat_columns) != bool(unseen.chat_columns):
        chats, plain = ("DOCS", "--unseen") if suspects.chat_columns else ("--unseen", "DOCS")
        raise InputError(
            f"{chats} holds chat rows and {plain} plain text; both must be of one kind"
        )
    if shared := {text for text in set(suspects.texts) & set(unseen.texts) if text.strip()}:
        raise InputError(
            f"{len(shared)} documents are in both DOCS and --unseen: {min(shared)[:50]!r}"
        )


def _reasons_to_drop(texts: list[str], labels: Indexes, units: Indexes) -> list[str | None]:
    """Near copies within a unit stay, as they count once anyway. Between units, the first stays."""
    copies = find_units(texts, labels=labels).tolist()
    first_units: dict[int, int] = {}
    holders: list[set[object]] = [set(), set()]  # by label: the texts and the sets of near copies
    for text, copy, label in zip(texts, copies, labels, strict=True):
        holders[label] |= {text, copy}
    reasons: list[str | None] = []
    taken = set()
    for text, copy, label, unit in zip(texts, copies, labels, units, strict=True):
        is_elsewhere = first_units.setdefault(copy, unit) != unit
        if text in holders[1 - label] or (is_elsewhere and copy in holders[1 - label]):
            reasons.append("in both sets")
        elif text in taken or is_elsewhere:
            reasons.append("repeated")
        else:
            reasons.append(None)
            taken.add(text)
    return reasons
