"""Selected documents, written as subsets."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from miaforge.builders.pile.documents import Documents, Texts
from miaforge.builders.pile.grid import GridCell, PileGrid
from miaforge.builders.pile.recipe import slug
from miaforge.builders.pile.selection import ChosenDocuments
from miaforge.core.benchmark import BenchmarkWriter
from miaforge.core.console import progress
from miaforge.core.hashing import hex_ids

_RESERVE_WORDS = 200
Classes = tuple[Documents, Documents]  # members, non-members


class _Rows:
    """Reads each document once for all the subsets that hold it."""

    def __init__(
        self, subsets: Sequence[Classes], stores: Sequence[Path], first_words: int
    ) -> None:
        everything = np.concatenate([documents for classes in subsets for documents in classes])
        self._digests, first = np.unique(everything["digest"], return_index=True)
        self._texts = Texts(everything[first], stores, first_words)
        self._ids = pa.array(hex_ids(self._digests), pa.string())

    def table(self, classes: Classes, first_words: int = 0) -> pa.Table:
        rows = np.searchsorted(
            self._digests, np.concatenate([documents["digest"] for documents in classes])
        )
        order = np.argsort(rows)
        labels = (order < len(classes[0])).astype(np.int64)
        ids, texts = self._ids.take(rows[order]), self._texts.take(rows[order], first_words)
        return pa.table({"id": ids, "text": texts, "label": labels, "group": ids})


def write_subsets(
    grid: PileGrid,
    selection: ChosenDocuments,
    stores: Sequence[Path],
    writer: BenchmarkWriter,
    workers: int,
) -> None:
    reserves = {
        domain: _Rows([classes], stores, _RESERVE_WORDS).table(classes)
        for domain, classes in selection.reserves.items()
    }

    def write(cells: list[GridCell]) -> None:
        method, domain = grid.slots[cells[0].slot].method, grid.recipe.domains[cells[0].domain]
        is_cut = method == "truncate"
        longest = grid.recipe.bins[-1][1] if is_cut else 0
        source = _Rows([selection.cells[cell] for cell in cells], stores, longest)
        for cell in cells:
            low, high = grid.edges[cell.domain, cell.slot].tolist()
            seed = grid.recipe.seeds[cell.seed]
            rows = source.table(selection.cells[cell], high if is_cut else 0)
            provenance = {
                "domain": domain,
                "method": method,
                "bin_low": low,
                "bin_high": high,
                "seed": seed,
            }
            writer.add_subset(
                f"{method}-{slug(domain)}-{low}-{high}-{seed}",
                _with_constants(rows, provenance),
                _with_constants(_without_copies(reserves[cell.domain], rows), provenance),
            )
            bar.update()

    # A domain's truncate bins share documents; the other methods' bins do not.
    sharing = defaultdict(list)
    for cell in selection.cells:
        slot = None if grid.slots[cell.slot].method == "truncate" else cell.slot
        sharing[cell.domain, slot].append(cell)
    with (
        progress("Writing", len(selection.cells), "subset") as bar,
        ThreadPoolExecutor(workers) as pool,
    ):
        list(pool.map(write, sorted(sharing.values(), key=len, reverse=True)))


def _without_copies(reserve: pa.Table, rows: pa.Table) -> pa.Table:
    """Different documents can be cut to one text, which must not be both shot and scored."""
    scored = rows["text"].filter(
        pc.is_in(pc.binary_length(rows["text"]), pc.binary_length(reserve["text"]))
    )
    taken, keep = set(scored.to_pylist()), []
    for text in reserve["text"].to_pylist():
        keep.append(text not in taken)
        taken.add(text)
    return reserve.filter(pa.array(keep, pa.bool_()))


def _with_constants(table: pa.Table, constants: dict[str, object]) -> pa.Table:
    for name, value in constants.items():
        table = table.append_column(name, pa.repeat(value, len(table)))
    return table
