"""Plans model passes over token sequences so that a shared beginning is computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int32]
_FAMILY_PREFIX = 8  # sequences that share this many tokens may form a family
_FAMILY_SAVING = 256  # tokens; below this, the family's small batches cost more than they save


@dataclass(eq=False)
class Pass:
    """Predictions of `ids[start:]`, which answer the questions in `serves`. `start` >= 1."""

    ids: Ids
    start: int
    serves: list[int]
    resume: int = 0  # this many positions come from the family's trunk
    scored: NDArray[np.intp] | None = None  # the positions that count, if not all from `start`

    @property
    def tokens(self) -> int:
        """Positions to compute. The last token is only predicted."""
        return len(self.ids) - 1 - self.resume

    @property
    def predictions(self) -> int:
        """Wanted positions, less those that the trunk predicts."""
        if self.scored is not None:
            return len(self.scored)
        return len(self.ids) - max(self.start, self.resume + 1)


@dataclass
class Family:
    """Passes that continue from the keys and values of one trunk."""

    trunk: Pass
    branches: list[Pass]


@dataclass
class Plan:
    alone: list[Pass] = field(default_factory=list)
    families: list[Family] = field(default_factory=list)

    @property
    def passes(self) -> list[Pass]:
        related = (
            sequence for family in self.families for sequence in (family.trunk, *family.branches)
        )
        return [*self.alone, *related]

    @property
    def tokens(self) -> int:
        return sum(sequence.tokens for sequence in self.passes)


def plan_passes(wanted: Sequence[Pass], branching: bool = True) -> Plan:
    """Merge prefixes into the passes that extend them, and group the rest if that saves work."""
    passes, shared = _merge_prefixes(wanted)
    if not branching:
        return Plan(alone=passes)
    plan = Plan()
    cuts = (np.flatnonzero(shared < _FAMILY_PREFIX) + 1).tolist()
    for first, stop in pairwise([0, *cuts, len(passes)]):
        family = _family(passes[first:stop], shared[first : stop - 1]) if stop - first > 1 else None
        if family:
            plan.families.append(family)
        else:
            plan.alone += passes[first:stop]
    return plan


def _merge_prefixes(wanted: Sequence[Pass]) -> tuple[list[Pass], NDArray[np.int64]]:
    """Passes in sorted order, and the tokens that each shares with the next."""
    keyed = sorted(
        ((sequence.ids.tobytes(), sequence) for sequence in wanted), key=itemgetter(0), reverse=True
    )
    passes: list[Pass] = []
    shared = []
    longer = b""
    for key, sequence in keyed:
        if passes and longer.startswith(key):
            passes[-1].serves += sequence.serves
            passes[-1].start = min(passes[-1].start, sequence.start)
            continue
        if passes:
            size = min(len(sequence.ids), len(passes[-1].ids))
            shared.append((sequence.ids[:size] != passes[-1].ids[:size]).argmax())
        passes.append(Pass(sequence.ids, sequence.start, list(sequence.serves)))
        longer = key
    return passes, np.array(shared, np.int64)


def _family(passes: list[Pass], shared: NDArray[np.int64]) -> Family | None:
    # Follow the fullest branch of the sequences' trie: the others leave it as late as can be.
    low, high = 0, len(passes)
    while high - low > 1:
        between = shared[low : high - 1]
        edges = [low, *(np.flatnonzero(between == between.min()) + low + 1).tolist(), high]
        widest = int(np.diff(edges).argmax())
        low, high = edges[widest], edges[widest + 1]
    before = np.minimum.accumulate(shared[:low][::-1])[::-1]
    with_trunk = np.concatenate([before, np.minimum.accumulate(shared[low:])])
    trunk, branches = passes[low], passes[:low] + passes[low + 1 :]
    saving = int(with_trunk.sum())
    if saving < max(_FAMILY_SAVING, sum(sequence.tokens for sequence in passes) // 5):
        return None
    for branch, common in zip(branches, with_trunk.tolist(), strict=True):
        # The last shared position predicts a different token, so it is computed again.
        branch.resume = common - 1
        trunk.start = min(trunk.start, branch.start)
    return Family(trunk, branches)


def batches(passes: Sequence[Pass], token_budget: int, slack: int) -> Iterator[list[Pass]]:
    """Passes of similar extent, longest first. `slack` is a batch's overhead, in tokens."""
    batch: list[Pass] = []
    low = high = useful = 0
    for sequence in sorted(passes, key=lambda sequence: -sequence.tokens):
        end = len(sequence.ids) - 1
        if batch:
            low, high, useful = min(low, sequence.resume), max(high, end), useful + sequence.tokens
            rows = len(batch) + 1
            # A trunk's keys and values are copied for each row, one layer at a time.
            too_big = rows * (high - low + low // 4) > token_budget
            if too_big or rows * (high - low) - useful > slack:
                yield batch
                batch = []
        if not batch:
            low, high, useful = sequence.resume, end, sequence.tokens
        batch.append(sequence)
    if batch:
        yield batch
