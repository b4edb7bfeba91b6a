"""Rows as the baselines see them: measured once, tied into units, and dealt into folds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from miaforge.core.chat import Chat
from miaforge.core.hashing import Hashes, digests, sample_keys
from miaforge.core.limits import BATCH_BYTES
from miaforge.core.roc import Mask
from miaforge.core.words import split_words
from miaforge.validity.arrays import Ints, Rows
from miaforge.validity.folds import FOLDS, deal_folds
from miaforge.validity.units import find_units

HEAD, TAIL = 3000, 1000  # the characters of a long text that the text classifiers read
_SYSTEM_CHARACTERS = 1000
_YEAR = re.compile(r"(?:19(?<!\d..)|20(?<!\d..))\d\d(?!\d)", re.ASCII)


@dataclass(frozen=True)
class Corpus:
    table: pa.Table
    places: Rows  # each row's place in the table
    is_member: Mask
    keys: Hashes
    copies: Hashes  # equal for texts that differ in case and white space only
    units: Hashes  # the given groups, merged where they hold near copies
    lengths: dict[str, Ints]
    years: Ints  # a column each for the latest and the first year that a text names, or 0

    @classmethod
    def of(cls, table: pa.Table, order: Rows) -> "Corpus":
        """`order` is one that does not depend on how the table is sorted."""
        words, characters, years, copies = [], [], [], []
        for texts in _batches(table["text"]):
            plain = []
            for text in texts:
                split = split_words(text.lower())
                plain.append(" ".join(split))
                words.append(len(split))
                characters.append(len(text))
                named = _YEAR.findall(text) or [0]
                years.append((int(max(named)), int(named[0])))
            copies.append(digests(plain))
        lengths = {"words": words, "characters": characters}
        for part in ("prompt", "response"):
            if part in table.column_names and table[part].type in (pa.string(), pa.large_string()):
                texts_of_part = (text for batch in _batches(table[part]) for text in batch)
                lengths[f"{part} words"] = [len(split_words(text)) for text in texts_of_part]
        is_member = np.array(table["label"].to_pylist()) == 1
        units = find_units(table["text"], map(str, table["group"].to_pylist()), is_member)
        return cls(
            table,
            order,
            is_member[order],
            digests(map(str, table["id"].to_pylist()))[order],
            np.concatenate(copies)[order],
            units[order],
            {name: np.array(values, np.int64)[order] for name, values in lengths.items()},
            np.array(years, np.int64)[order],
        )

    def __len__(self) -> int:
        return len(self.places)

    def take(self, rows: Rows) -> "Corpus":
        arrays = ("places", "is_member", "keys", "copies", "units", "years")
        lengths = {name: values[rows] for name, values in self.lengths.items()}
        return replace(
            self, lengths=lengths, **{name: getattr(self, name)[rows] for name in arrays}
        )

    @property
    def view_sizes(self) -> Ints:
        return np.minimum(self.lengths["characters"], HEAD + TAIL)

    def views(self, rows: Rows) -> list[str]:
        """The texts, without the middle of long ones."""
        texts = map(self._whole_text, self.places[rows].tolist())
        return [
            text if len(text) <= HEAD + TAIL else f"{text[:HEAD]} {text[-TAIL:]}" for text in texts
        ]

    def _whole_text(self, place: int) -> str:
        """A chat's text leaves out the system prompt, which can give its class away too."""
        text = str(self.table["text"][place].as_py() or "")
        if "messages" not in self.table.column_names:
            return text
        chat = Chat.of_row(self.table.slice(place, 1).to_pylist()[0])
        return f"{chat.system[:_SYSTEM_CHARACTERS]}\n{text}" if chat and chat.system else text

    def folds(self, seed: int, count: int = FOLDS) -> Ints:
        return deal_folds(self.units, self.is_member, seed, count)

    def sample(self, most_rows: int, most_characters: int) -> Rows:
        """All rows if they fit, else up to half of each limit per class, spread over groups."""
        sizes = self.view_sizes
        if len(self) <= most_rows and sizes.sum() <= most_characters:
            return np.arange(len(self))
        chosen = []
        for rows in spread(self.is_member, self.units, self.keys):
            fitting = np.cumsum(sizes[rows]) <= most_characters // 2
            chosen.append(rows[fitting][: most_rows // 2])
        return np.sort(np.concatenate(chosen))


def spread(is_member: Mask, groups: Hashes, keys: Hashes) -> Iterator[Rows]:
    """Each class in a keyed order that goes round the groups, so that pairs are drawn together."""
    group_keys = sample_keys(groups, 0, "check")
    for side in (is_member, ~is_member):
        rows = np.flatnonzero(side)
        rows = rows[np.lexsort((keys[rows], group_keys[rows]))]
        turns = np.arange(len(rows)) - np.searchsorted(group_keys[rows], group_keys[rows])
        yield rows[np.argsort(turns, kind="stable")]


def _batches(column: pa.ChunkedArray) -> Iterator[list[str]]:
    step = max(1, BATCH_BYTES * len(column) // max(column.nbytes, 1))
    for start in range(0, len(column), step):
        yield [text or "" for text in column.slice(start, step).to_pylist()]
