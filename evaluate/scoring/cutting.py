"""Cuts one target's work, over any number of benchmarks, into units."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple
from itertools import chain, zip_longest
from typing import TypeVar

import numpy as np

from miaforge.core.errors import InputError
from miaforge.core.hashing import fingerprint
from miaforge.core.roc import Mask
from miaforge.evaluate.generation.stock_replies import TEXTS_TO_COMPARE
from miaforge.evaluate.inputs.row_selection import seeded_classes
from miaforge.evaluate.inputs.rows import Data
from miaforge.evaluate.inputs.text_store import Indexes, TextStore
from miaforge.evaluate.models.lineup import Lineup
from miaforge.evaluate.scoring.evaluation import Evaluation, Part
from miaforge.evaluate.scoring.units import Assignment, BenchmarkAnswers, Unit
from miaforge.evaluate.shadows.ensemble import ShadowEnsemble, ShadowPlan
from miaforge.evaluate.values import Passage

# Answers are held for a unit at a time, at about 50 bytes a token.
UNIT_CHARACTERS = 6_000_000
_ROW_CHARACTERS = 64  # what a row costs beyond its text
_OPENING = 24  # characters; texts that share this many may share a pass
_TEMPLATE_TOKENS = 48  # what a server may put around a prompt
_PROMPT_MARGIN = 1.25  # for the error in one row's estimate
Wanted = Mapping[Part, Mask]  # each part's passages to score, by their index in its benchmark
Item = TypeVar("Item")


def everything(parts: Iterable[Part]) -> dict[Part, Mask]:
    return {part: np.ones(len(part.evaluation.benchmark.data.passages), np.bool) for part in parts}


def phases(wanted: Wanted) -> list[Wanted]:
    """Parts that can share units. The first phase, which may be empty, samples no text.

    Sampling comes last, since vLLM may take over the GPU for it. Under a token budget all attacks
    run together, so that they reach the same rows. Each of several references has its own phase,
    and so has each set of shadow models.
    """
    grouped: dict[object, dict[Part, Mask]] = {(None, None, None): {}}
    for part, mask in wanted.items():
        is_late = part.samples_text or part.evaluation.token_budget
        prompting = astuple(part.evaluation.prompting) if is_late else None
        plan = part.shadow_plan
        shadows = plan and (part.evaluation, fingerprint(plan.recorded))
        grouped.setdefault((prompting, part.chosen.reference, shadows), {})[part] = mask
    return sorted(grouped.values(), key=lambda phase: any(part.samples_text for part in phase))


def units(phase: Wanted, characters: int = UNIT_CHARACTERS) -> Iterator[Unit]:
    """Each unit is made when the one before has been taken, and leaves out parts that failed."""
    phase = {part: mask for part, mask in phase.items() if mask.any()}
    if not phase:
        return
    first = next(iter(phase)).evaluation
    store = first.benchmark.data.passages.store
    is_needed = _needed(phase, store)
    if plan := next(iter(phase)).shadow_plan:
        yield from _shadow_unit(phase, store.order[is_needed[store.order]], plan)
        return
    samples_text = any(part.samples_text for part in phase)
    characters //= max(part.chosen.attack.passes for part in phase)
    for numbers in _ordered(phase, is_needed):
        sized = (
            ((number, passage), passage, int(store.sizes[number]) + _ROW_CHARACTERS)
            for number in numbers
            for passage in [store[number]]
        )
        cut = chunks(sized, characters)
        for chunk in _without_short_end(cut) if samples_text else cut:
            if all(part.has_failed for part in phase):
                return
            unit = _unit(phase, dict(chunk))
            if unit.assignments:
                yield unit


def passage_sizes(wanted: Wanted) -> Indexes:
    """The characters of each distinct passage that some part wants."""
    if not wanted:
        return np.empty(0, np.intp)
    store = next(iter(wanted)).evaluation.benchmark.data.passages.store
    return store.sizes[_needed(wanted, store)]


def count_tokens(wanted: Wanted, characters: int = UNIT_CHARACTERS) -> Counter[str]:
    """The cost of one target's work with an empty cache, as `Tally.tokens`."""
    total: Counter[str] = Counter()
    for phase in phases(wanted):
        for unit in units(phase, characters):
            total += unit.count_tokens(next(iter(phase)).evaluation.lineup)
    return total


def chunks(items: Iterable[tuple[Item, Passage, int]], budget: int) -> Iterator[list[Item]]:
    """Consecutive items whose sizes add up to about `budget`.

    A chunk never ends between a text and its prefix, and grows to twice the budget rather than
    separate texts that open alike: either would make the model read the shared part twice.
    """
    chunk: list[Item] = []
    used, previous = 0, ""
    for item, passage, size in items:
        text = (passage.prompt or "") + passage.text
        limit = 2 * budget if previous and text[:_OPENING] == previous[:_OPENING] else budget
        if chunk and used >= limit and not (previous and text.startswith(previous)):
            yield chunk
            chunk, used = [], 0
        chunk.append(item)
        used, previous = used + size, text
    if chunk:
        yield chunk


def _without_short_end(cut: Iterator[list[Item]]) -> Iterator[list[Item]]:
    """A small remainder joins the chunk before, since stock replies are found within a unit."""
    last = next(cut, [])
    for chunk in cut:
        if len(chunk) < min(len(last) / 2, TEXTS_TO_COMPARE):
            last = last + chunk
        else:
            yield last
            last = chunk
    if last:
        yield last


def _needed(wanted: Wanted, store: TextStore) -> Mask:
    """For each passage of the store, whether some part wants it."""
    is_needed = np.zeros(len(store), np.bool)
    for part, mask in wanted.items():
        is_needed[part.evaluation.benchmark.data.passages.numbers[mask]] = True
    return is_needed


def _unit(phase: Wanted, passages: Mapping[int, Passage]) -> Unit:
    """`passages` are by their numbers in the store."""
    numbers, assignments = np.array([*passages]), []
    for part, mask in phase.items():
        indexes = part.evaluation.benchmark.data.passages.indexes[numbers]
        columns = np.flatnonzero((indexes >= 0) & mask[indexes])
        if len(columns) and not part.has_failed:
            answers = BenchmarkAnswers(part.evaluation)
            assignments.append(
                Assignment(part.key, part.variants, answers, columns, indexes[columns])
            )
    first = next(iter(phase))
    prompting, seed = first.evaluation.prompting, first.evaluation.benchmark.selection.seed
    return Unit([*passages.values()], assignments, prompting, seed, first.chosen.reference)


def _shadow_unit(phase: Wanted, numbers: Indexes, plan: ShadowPlan) -> Iterator[Unit]:
    """Shadow models learn from a whole benchmark, so all its passages make one unit."""
    evaluation = next(iter(phase)).evaluation
    benchmark, passages = evaluation.benchmark, evaluation.benchmark.data.passages
    unit = _unit(phase, {number: passages.store[number] for number in numbers.tolist()})
    if unit.assignments:
        lineup = evaluation.lineup.against(unit.reference)
        groups = benchmark.passage_units[passages.indexes[numbers]]
        cut, _ = lineup.fit(unit.passages)
        users = {"benchmark": benchmark.name, "attacks": [part.name for part in phase]}
        unit.shadows = ShadowEnsemble(lineup, cut, groups, plan, unit.seed, users)
        yield unit


def _ordered(phase: Wanted, is_needed: Mask) -> Iterator[Iterable[int]]:
    """The needed passages' numbers, in stretches that no unit spans.

    Sorted texts share the most work. Samples share none, and may be paid for, so they go in an
    order whose every beginning is a fair sample of the rows.
    """
    evaluations = list(dict.fromkeys(part.evaluation for part in phase))
    first = evaluations[0]
    if not first.token_budget and not any(part.samples_text for part in phase):
        order = first.benchmark.data.passages.store.order
        yield map(int, order[is_needed[order]])
        return
    steps = []
    for evaluation in evaluations:
        for pair in _fair_pairs(evaluation.benchmark.data, evaluation.benchmark.selection.seed):
            if step := [number for number in pair if is_needed[number]]:
                is_needed[step] = False
                steps.append(step)
    if first.token_budget:
        yield from _within_budget(steps, first.token_budget, phase, first)
    else:
        yield chain.from_iterable(steps)


def _fair_pairs(data: Data, seed: int) -> Iterator[set[int]]:
    """A member and a non-member at a time, shuffled, and from each subset in turn."""
    by_subset = []
    for subset in data.subsets:
        numbers = data.passages.numbers[subset.passages]
        classes = (numbers[rows].tolist() for rows in seeded_classes(subset.rows, seed))
        by_subset.append(zip_longest(*classes))
    for pair in filter(None, chain.from_iterable(zip_longest(*by_subset))):
        yield set(pair) - {None}


def _within_budget(
    steps: Sequence[list[int]], budget: int, phase: Wanted, evaluation: Evaluation
) -> Iterator[list[int]]:
    """Passages to score next, for as long as their longest replies would fit what is left.

    Cached replies count as they did when new, so a repeated run stops at the same row.
    """
    lineup, store = evaluation.lineup, evaluation.benchmark.data.passages.store

    def billed(kind: str) -> int:
        return sum(model.tokens[kind] for model in (lineup.target, lineup.paraphraser) if model)

    prompted_before, sampled_before = billed("prompted"), billed("sampled")
    scored = expected_prompts = expected_new = taken = 0
    while taken < len(steps):
        prompted = billed("prompted") - prompted_before
        sampled = billed("sampled") - sampled_before
        left = budget - scored - prompted - sampled
        # Servers add to prompts, and bill them again if they give one sample a request.
        growth = max(1, prompted / max(expected_prompts, 1)) * _PROMPT_MARGIN
        thinking = max(1, sampled / max(expected_new, 1))  # some bill it beyond the limit
        batch: list[int] = []
        most = 0.0
        # The first step goes alone, to learn that growth; then half of what is left at a time.
        while taken < len(steps) and (taken > 1 or not batch):
            step = _unit(phase, {number: store[number] for number in steps[taken]})
            tokens = step.count_tokens(lineup)
            prompts = tokens["target prompt"] + tokens["paraphraser prompt"]
            new = tokens["target new"] + tokens["paraphraser new"]
            most += tokens["target"] + thinking * new
            most += growth * prompts if taken else _worst_prompts(tokens, lineup)
            if most > (left / 2 if batch else left):
                break
            batch += steps[taken]
            scored, expected_prompts = scored + tokens["target"], expected_prompts + prompts
            expected_new += new
            taken += 1
        if not batch and not taken:
            raise InputError(f"--token-budget is too small: the first rows need up to {most:,.0f}")
        if not batch:
            return
        yield batch


def _worst_prompts(tokens: Counter[str], lineup: Lineup) -> float:
    """Until a server has answered, each sample is taken to need a request of its own."""
    total = 0.0
    for role, model in (("target", lineup.target), ("paraphraser", lineup.paraphraser)):
        if model and model.is_paid:
            total += _PROMPT_MARGIN * tokens[f"{role} prompt each"]
            total += _TEMPLATE_TOKENS * tokens[f"{role} samples"]
        else:
            total += _PROMPT_MARGIN * tokens[f"{role} prompt"]
    return total
