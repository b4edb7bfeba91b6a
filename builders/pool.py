"""One class's candidates: their texts wait on disk, and only a few numbers a row in memory."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from miaforge.builders.lengths import Ruler
from miaforge.core.chat import JSON_COLUMNS
from miaforge.core.console import progress
from miaforge.core.errors import InputError
from miaforge.core.hashing import Hashes, digests, fingerprint, sample_keys, string_buffers
from miaforge.core.output import atomic_file
from miaforge.core.readers.batches import TEXT_FIELDS
from miaforge.core.roc import Mask
from miaforge.core.word_kernels import opening_hashes

CHAT_LENGTHS = ("prompt_length", "response_length")  # -1 in a row that is no chat
_NUMBERS = {
    "digest": pa.uint64(),  # of the words; 0 for a text without any
    "precedence": pa.uint64(),  # among copies of a text, the smallest stays
    "group_digest": pa.uint64(),
    **dict.fromkeys(("length", *CHAT_LENGTHS), pa.int64()),
}
_SCHEMA = pa.schema({**dict.fromkeys(TEXT_FIELDS, pa.string()), **_NUMBERS, "kind": pa.string()})
_IN_MEMORY = [*_NUMBERS, "source", "kind"]


def word_digests(texts: pa.Array) -> Hashes:
    """Equal for texts that differ only in white space, and 0 for those with nothing else."""
    data, offsets = string_buffers(texts)
    return opening_hashes(data, offsets[:-1], offsets[1:], np.array([1 << 62]))[:, 0]


class Pool:
    """With a `limit`, a uniform sample of about that many rows; the others leave only a digest.

    `kind_of` names a property of a prompt that matching makes equally frequent in both classes.
    """

    def __init__(
        self,
        folder: Path,
        name: str,
        ruler: Ruler,
        seed: int,
        limit: int | None = None,
        kind_of: Callable[[str, str], str] | None = None,
    ) -> None:
        self.name = name
        self._folder, self._ruler, self._seed = folder, ruler, seed
        self._limit, self._kind_of = limit, kind_of
        self._files: list[Path] = []
        self._all_digests = [np.empty(0, np.uint64)]
        self._smallest_keys = np.empty(0, np.uint64)

    def add(self, rows: Iterable[pa.RecordBatch], identity: object = None) -> None:
        """Rows under an `identity` that an earlier run left in the folder are not read again."""
        stem = f"{self.name}-{fingerprint([identity, len(self._files)])}"
        file, digest_file = self._folder / f"{stem}.arrow", self._folder / f"{stem}.npy"
        if identity is None:
            read = self._spool(rows, file)
        elif file.exists():
            read = np.load(digest_file)
            self._admit(read)
        else:
            with atomic_file(file) as partial:
                read = self._spool(rows, partial)
                with atomic_file(digest_file) as numbers, numbers.open("wb") as out:
                    np.save(out, read)
        self._all_digests.append(read)
        self._files.append(file)

    @property
    def all_digests(self) -> Hashes:
        return np.concatenate(self._all_digests)

    def numbers(self) -> pa.Table:
        """What matching needs to know of each stored row, in the order of `batches`."""
        schema = pa.schema([field for field in _SCHEMA if field.name in _IN_MEMORY])
        return pa.Table.from_batches(self.batches(schema.names), schema)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        options = pa.ipc.IpcReadOptions(included_fields=[*map(_SCHEMA.get_field_index, columns)])
        # Mapping a file spares reading the other columns, but its texts would count as memory.
        open_file = pa.OSFile if "text" in columns else pa.memory_map
        for file in self._files:
            with open_file(str(file)) as stored:
                reader = pa.ipc.open_file(stored, options=options)
                yield from map(reader.get_batch, range(reader.num_record_batches))

    def usable(self, numbers: pa.Table, excluded: dict[str, Mask], drops: Counter[str]) -> Mask:
        """The stored rows that are in the sample, not excluded, and no copy of another."""
        digest, read = numbers["digest"].to_numpy(), self.all_digests
        usable = self._in_sample(digest)
        drops[f"{self.name}: empty"] += int((read == 0).sum())
        drops[f"{self.name}: outside the random pool"] += int((read != 0).sum() - usable.sum())
        for reason, rows in excluded.items():
            drops[f"{self.name}: {reason}"] += int((usable & rows).sum())
            usable &= ~rows
        order = np.flatnonzero(usable)
        order = order[np.lexsort((numbers["precedence"].to_numpy()[order], digest[order]))]
        copies = order[1:][digest[order[1:]] == digest[order[:-1]]]
        usable[copies] = False
        drops[f"{self.name}: duplicate"] += len(copies)
        if not usable.any():
            lost = [f"{count} {reason}" for reason, count in drops.items() if count]
            raise InputError(f"no {self.name} to match ({'; '.join(lost) or 'no rows were read'})")
        return usable

    def _spool(self, rows: Iterable[pa.RecordBatch], file: Path) -> Hashes:
        read = [np.empty(0, np.uint64)]
        with pa.ipc.new_file(str(file), _SCHEMA) as out, progress(self.name, None, "row") as bar:
            for batch in rows:
                read.append(word_digests(batch["text"]))
                self._admit(read[-1])
                kept = self._in_sample(read[-1])
                out.write_batch(
                    self._stored(batch if kept.all() else batch.filter(kept), read[-1][kept])
                )
                bar.update(len(kept))
        return np.concatenate(read)

    def _admit(self, digest: Hashes) -> None:
        if self._limit:
            keys = sample_keys(digest[self._in_sample(digest)], self._seed, "pool")
            self._smallest_keys = np.union1d(self._smallest_keys, keys)[: self._limit]

    def _in_sample(self, digest: Hashes) -> Mask:
        rows: Mask = digest != 0
        if len(self._smallest_keys) == self._limit:
            rows &= sample_keys(digest, self._seed, "pool") <= self._smallest_keys[-1]
        return rows

    def _stored(self, rows: pa.RecordBatch, digest: Hashes) -> pa.RecordBatch:
        columns = {name: rows[name] for name in TEXT_FIELDS}
        for name in ("prompt", "response"):
            lengths = np.full(len(rows), -1)
            lengths[np.asarray(rows[name].is_valid())] = self._ruler.measure(rows[name].drop_null())
            columns[f"{name}_length"] = lengths
        usual = rows.drop_columns(list(JSON_COLUMNS)).columns
        whole_rows = pc.binary_join_element_wise(*usual, "\0", null_handling="replace")
        whole_rows = pc.binary_join_element_wise(
            whole_rows, *(rows[name] for name in JSON_COLUMNS), "\0", null_handling="skip"
        )
        groups = word_digests(rows["group"].fill_null(""))
        kinds = pa.nulls(len(rows), pa.string())
        if self._kind_of:
            kinds = list(
                map(self._kind_of, rows["prompt"].to_pylist(), rows["response"].to_pylist())
            )
        columns.update(
            digest=digest,
            precedence=digests(whole_rows.cast(pa.binary()).to_numpy(zero_copy_only=False)),
            group_digest=np.where(groups == 0, digest, groups),
            length=self._ruler.measure(rows["text"]),
            kind=kinds,
        )
        return pa.record_batch([columns[name] for name in _SCHEMA.names], schema=_SCHEMA)
