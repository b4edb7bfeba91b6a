"""Binned length matching: the same number of members and non-members in every bin."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from miaforge.builders.sampling import Codes, apportion, combine, common_counts, take_evenly
from miaforge.core.errors import InputError
from miaforge.core.hashing import Hashes
from miaforge.core.roc import Mask, auroc

DEFAULT_BINS = 10
DEFAULT_GRID_BINS = 4
LENGTH_AUROC_TOLERANCE = 0.02
_MOST_DRAWS = 13
_DRAWN_FOR_BALANCING = 3  # times the class size
_FEWEST_AFTER_A_CUT = 50  # rows; with fewer, an AUROC is mostly noise
Lengths = NDArray[np.int64]  # (rows, axes)


@dataclass(frozen=True)
class Matching:
    trim: float = 5.0  # per cent of each class, at each end
    bins: int | None = None  # on each axis; None halves the bins while length leaks the label
    grid: bool = False  # prompt and response are two axes
    max_per_class: int | None = None
    seed: int = 0
    balance: bool = False  # also match on blind scores

    def before_balancing(self) -> "Matching":
        """Many rows find no counterpart of like blind score, so more are drawn than are wanted."""
        if self.balance and self.max_per_class:
            return replace(self, max_per_class=_DRAWN_FOR_BALANCING * self.max_per_class)
        return self


@dataclass(frozen=True)
class Candidates:
    lengths: Lengths
    parts: Lengths  # of prompt and response, or no columns
    is_member: Mask
    sources: Codes
    kinds: Codes  # within a bin, each kind is also equally frequent in both classes
    keys: Hashes

    def take(self, rows: Mask) -> "Candidates":
        return Candidates(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class Match:
    edges: list[list[int]]  # for each axis; a bin is [edge, next edge)
    bins: Codes  # of each candidate, row-major on a grid; -1 outside the shared range
    bands: Codes  # of the response's share in the length
    chosen: Mask
    halvings: int
    band_count: int


def match_lengths(candidates: Candidates, matching: Matching) -> Match:
    low, high = _shared_range(candidates, matching.trim)
    inside = np.asarray(((candidates.lengths >= low) & (candidates.lengths <= high)).all(axis=1))
    trimmed = candidates.take(inside)
    count = matching.bins or (DEFAULT_GRID_BINS if matching.grid else DEFAULT_BINS)
    best, halvings, band_count = None, 0, 1
    draws = 1 if matching.bins else _MOST_DRAWS
    # Equal counts leave the classes free to differ within a bin: in length, where a long tail
    # makes the first bin wide, and in how much of it is the response. Finer cuts nest, so the
    # wider bins stay equal too.
    for _ in range(draws if inside.any() else 0):
        edges = [
            _edges(lengths, int(first), int(last), count << halvings, matching.grid)
            for lengths, first, last in zip(trimmed.lengths.T, low, high, strict=True)
        ]
        bins, bands = _bins(trimmed.lengths, edges), _bands(trimmed.parts, band_count)
        banded = replace(trimmed, kinds=combine(trimmed.kinds, bands))
        chosen = _choose(banded, bins, matching.max_per_class)
        if chosen.sum() < (_FEWEST_AFTER_A_CUT if best else 1):
            break
        best = Match(edges, bins, bands, chosen, halvings, band_count)
        if _tells_the_label(trimmed.lengths[chosen], trimmed.is_member[chosen]):
            halvings += 1
        elif _tells_the_label(trimmed.parts[chosen], trimmed.is_member[chosen]):
            band_count *= 2
        else:
            break
    if best is None:
        raise InputError(
            "no length bin holds both members and non-members; try fewer --bins or a smaller --trim"
        )
    bins, bands = np.full((2, len(inside)), -1)
    chosen = np.zeros_like(inside)
    bins[inside], bands[inside], chosen[inside] = best.bins, best.bands, best.chosen
    return replace(best, bins=bins, bands=bands, chosen=chosen)


def _shared_range(candidates: Candidates, trim: float) -> tuple[Codes, Codes]:
    members, nonmembers = (
        np.percentile(candidates.lengths[side], [trim, 100 - trim], axis=0).round(6)
        for side in (candidates.is_member, ~candidates.is_member)
    )
    low = np.ceil(np.maximum(members[0], nonmembers[0])).astype(np.int64)
    high = np.floor(np.minimum(members[1], nonmembers[1])).astype(np.int64)
    if (low > high).any():
        axis = np.argmax(low > high)
        raise InputError(
            "the classes share no range of lengths: trimmed members span "
            f"{members[0, axis]:g} to {members[1, axis]:g}, and non-members "
            f"{nonmembers[0, axis]:g} to {nonmembers[1, axis]:g}"
        )
    return low, high


def _edges(lengths: Codes, low: int, high: int, count: int, quantiles: bool) -> list[int]:
    if quantiles:
        ordered = np.sort(lengths)
        starts = ordered[np.arange(1, count) * len(ordered) // count].tolist()
    else:
        count = min(count, high - low + 1)  # any more would be empty
        starts = [low + math.ceil(step * (high - low) / count) for step in range(count)]
    return sorted({low, *starts, high + 1})


def _bins(lengths: Lengths, edges: list[list[int]]) -> Codes:
    places = [
        np.searchsorted(axis_edges, axis, side="right") - 1
        for axis, axis_edges in zip(lengths.T, edges, strict=True)
    ]
    return np.asarray(np.ravel_multi_index(places, [len(axis_edges) - 1 for axis_edges in edges]))


def _bands(parts: Lengths, count: int) -> Codes:
    if count == 1:
        return np.zeros(len(parts), np.int64)
    shares = parts[:, 1] / np.maximum(parts.sum(axis=1), 1)
    return np.asarray(np.searchsorted(np.quantile(shares, np.arange(1, count) / count), shares))


def _choose(rows: Candidates, bins: Codes, max_per_class: int | None) -> Mask:
    bins = combine(bins)
    cells = combine(bins, rows.kinds)
    capacities = common_counts(cells, rows.is_member, cells.max() + 1)
    chosen = np.zeros(len(bins), np.bool)

    # Members lead, so that the kinds keep the members' rates.
    members = np.flatnonzero(rows.is_member)
    members = members[
        take_evenly(cells[members], rows.sources[members], rows.keys[members], capacities)
    ]
    quotas = apportion(np.bincount(bins[members], minlength=bins.max() + 1), max_per_class)
    members = members[take_evenly(bins[members], rows.sources[members], rows.keys[members], quotas)]
    chosen[members] = True

    shares = combine(bins, rows.sources)
    taken = np.zeros(shares.max() + 1, np.int64)
    for kind in np.unique(rows.kinds[members]):
        quotas = np.bincount(bins[members[rows.kinds[members] == kind]], minlength=bins.max() + 1)
        pool = np.flatnonzero(~rows.is_member & (rows.kinds == kind))
        turns = taken[shares[pool]]
        pool = pool[take_evenly(bins[pool], rows.sources[pool], rows.keys[pool], quotas, turns)]
        taken += np.bincount(shares[pool], minlength=len(taken))
        chosen[pool] = True
    return chosen


def _tells_the_label(lengths: Lengths, is_member: Mask) -> bool:
    return any(abs(auroc(axis, is_member) - 0.5) > LENGTH_AUROC_TOLERANCE for axis in lengths.T)
