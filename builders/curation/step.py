"""What the steps that keep some rows share: counted drops, and a record of the rows for rebuild."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field, StringConstraints

from miaforge.builders.base import Builder, Setting, column_parameters
from miaforge.builders.curation.data import LabelledRows, Subsets
from miaforge.builders.curation.groups import Groups
from miaforge.builders.rebuilding import Rebuilding
from miaforge.core.benchmark import DEFAULT_SUBSET, BenchmarkWriter
from miaforge.core.errors import InputError
from miaforge.core.manifest import Provenance, Stored, SubsetName
from miaforge.core.options import names
from miaforge.core.readers.columns import ColumnOptions
from miaforge.core.roc import Mask

Unequal = Annotated[bool, Setting("Let equal classes become unequal, and keep more rows.")]
_Bits = Annotated[str, StringConstraints(pattern="^([0-9a-f]{2})+$")]


class _KeptRows(Stored):
    """By subset: a bit for each row of the input, and the input's name where that differs."""

    kept: dict[SubsetName, _Bits]
    kept_reserve: dict[SubsetName, _Bits] = Field(default_factory=dict)
    cut_from: dict[SubsetName, SubsetName] = Field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class SelectingStep(ColumnOptions, Builder):
    """Keeps some rows of each subset. The manifest lists which, so a rebuild repeats no choice."""

    imports_plain_rows: ClassVar[bool] = True  # as `import` does: all columns, and no licence

    subsets: Subsets = None

    @cached_property
    def source(self) -> LabelledRows:
        data = self.data  # type: ignore[attr-defined]  # each step declares it, as its first field
        return LabelledRows(data, self.columns, self.subsets, self.imports_plain_rows)

    def parameters(self) -> dict[str, Any]:
        chosen = {"subsets": sorted(names(self.subsets))} if self.subsets else {}
        return {**self.choices(), **chosen, **column_parameters(self.columns)}

    def choices(self) -> dict[str, Any]:
        """The parameters that are particular to this step."""
        return {}

    def write(self, writer: BenchmarkWriter) -> Provenance:
        """A subset for which the labels do not hold stays so under its new name."""
        provenance = self.fill(writer)
        if left_out := self.source.rows_left_out:
            provenance.drops[f"{self.command}: not among --subsets"] += left_out
        selection = _KeptRows.parse(provenance.details, "the details")
        scope = provenance.labels_hold_for
        origins = {name: selection.cut_from.get(name, name) for name in selection.kept}
        if excepted := [name for name, origin in origins.items() if scope.excepts(origin)]:
            scope.except_subsets = excepted if len(origins) > 1 else [DEFAULT_SUBSET]
        return provenance

    def keep(
        self,
        subset: str,
        rows: pa.Table,
        kept: Mask,
        writer: BenchmarkWriter,
        provenance: Provenance,
        unwanted_reserve: Mask | None = None,
        name: str | None = None,
    ) -> None:
        """Store the kept rows of a subset, perhaps under another name, and record which."""
        name, reserve = name or subset, self.source.reserve(subset)
        provenance.details.setdefault("kept", {})[name] = _packed(kept)
        if name != subset:
            provenance.details.setdefault("cut_from", {})[name] = subset
        if reserve and unwanted_reserve is not None and unwanted_reserve.any():
            provenance.details.setdefault("kept_reserve", {})[name] = _packed(~unwanted_reserve)
            count_drops(provenance, self.command, "reserved row", unwanted_reserve)
            reserve = reserve.filter(~unwanted_reserve)
        writer.add_subset(name, rows.filter(kept), reserve)

    def equalise(self, groups: Groups, kept: Mask, provenance: Provenance, by_strata: bool) -> Mask:
        equal = groups.equalised(kept, by_strata)
        count_drops(provenance, self.command, "to keep the classes equal", kept & ~equal)
        if 2 * (equal & groups.is_member).sum() != equal.sum():
            note = f"After {self.command}, the classes differ in size, since groups stay whole."
            provenance.notes = list(dict.fromkeys([*provenance.notes, note]))
        return equal

    @classmethod
    def rebuild(cls, job: Rebuilding, writer: BenchmarkWriter) -> None:
        settings = cls.recorded_settings(job.manifest, "subsets")
        named = {name: settings[name] for name in settings if name.endswith("_column")}
        parents = job.manifest.parents
        data = job.rebuild_parent(parents[0]) if parents else job.files()
        source = LabelledRows(data, ColumnOptions(**named).columns, None, cls.imports_plain_rows)
        selection = _KeptRows.parse(job.manifest.details, "the manifest's details")
        for name, bits in selection.kept.items():
            subset = selection.cut_from.get(name, name)
            reserve = source.reserve(subset)
            if reserve and name in selection.kept_reserve:
                reserve = _selected(reserve, selection.kept_reserve[name])
            writer.add_subset(name, _selected(source.rows(subset), bits), reserve)


class Rejected(NamedTuple):
    """The rows that a step does not want."""

    by_reason: Mapping[str, Mask]  # each takes its whole group along
    in_reserve: Mask | None = None
    repeats: Mask | None = None  # of a row of the same group and class, which stays whole without


@dataclass(frozen=True, kw_only=True)
class DroppingStep(SelectingStep):
    """Drops the rows that it rejects, with their groups, and keeps equal classes equal."""

    unequal: Unequal = False
    split_groups: Annotated[
        bool, Setting("Let a group of one class lose single rows. Pairs always stay whole.")
    ] = False

    def parameters(self) -> dict[str, Any]:
        switches = {"unequal": self.unequal, "split_groups": self.split_groups}
        return super().parameters() | {name: True for name, is_on in switches.items() if is_on}

    def reject(
        self, subset: str, rows: pa.Table, groups: Groups, provenance: Provenance
    ) -> Rejected:
        raise NotImplementedError

    def fill(self, writer: BenchmarkWriter) -> Provenance:
        provenance, emptied = self.source.provenance(), {}
        for subset in self.source.subsets:
            rows = self.source.rows(subset)
            groups = Groups(rows, self.split_groups)
            rejected = self.reject(subset, rows, groups, provenance)
            kept, lack = self._remaining(rejected, groups, provenance)
            if lack:
                emptied[subset] = lack
                count_drops(provenance, self.command, "in a subset left without a class", kept)
                continue
            unwanted_reserve = rejected.in_reserve
            if unwanted_reserve is not None and (reserve := self.source.reserve(subset)):
                unwanted_reserve = Groups(reserve, self.split_groups).having(unwanted_reserve)
            self.keep(subset, rows, kept, writer, provenance, unwanted_reserve)
        if len(emptied) == len(self.source.subsets):
            raise InputError(f"{self.command} leaves {next(iter(emptied.values()))}")
        if emptied:
            provenance.notes.append(
                f"After {self.command}, these lack a class: {', '.join(emptied)}."
            )
        return provenance

    def _remaining(
        self, rejected: Rejected, groups: Groups, provenance: Provenance
    ) -> tuple[Mask, str]:
        """The rows to keep, and if they are not enough for a benchmark, why."""
        kept = np.ones(len(groups.is_member), np.bool)
        for reason, rows in rejected.by_reason.items():
            count_drops(provenance, self.command, reason, kept & rows)
            kept &= ~rows
        if lack := _lacking(groups, kept):
            return kept, lack
        partners = kept & groups.having(~kept)
        count_drops(provenance, self.command, "in a pair or group with such a row", partners)
        kept &= ~partners
        if lack := _lacking(groups, kept):
            return kept, (
                f"{lack}, since a pair or group goes with any of its rows; --split-groups lets "
                "groups of one class lose single rows"
            )
        if rejected.repeats is not None:
            repeats = kept & rejected.repeats
            count_drops(provenance, self.command, "copy within its group", repeats)
            kept &= ~repeats
        if groups.has_equal_classes and not self.unequal and not kept.all():
            kept = self.equalise(groups, kept, provenance, by_strata=True)
        if lack := _lacking(groups, kept):
            return kept, f"{lack} once the classes are matched again; --unequal skips that"
        return kept, ""


def count_drops(provenance: Provenance, command: str, reason: str, dropped: Mask) -> None:
    key = f"{command}: {reason}"
    provenance.drops[key] = provenance.drops.get(key, 0) + int(dropped.sum())


def _lacking(groups: Groups, kept: Mask) -> str:
    members = int((kept & groups.is_member).sum())
    if not kept.any():
        return f"none of the {len(kept):,} rows"
    if members in (0, kept.sum()):
        return "no non-member" if members else "no member"
    return ""


def _packed(kept: Mask) -> str:
    return np.packbits(kept).tobytes().hex()


def _selected(rows: pa.Table, bits: str) -> pa.Table:
    kept = np.unpackbits(np.frombuffer(bytes.fromhex(bits), np.uint8), count=len(rows))
    return rows.filter(kept == 1)
