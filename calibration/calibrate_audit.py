"""An audit with unseen documents: how often it says `trained`, and which documents it names."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import miaforge
from calibration import store
from calibration.draws import Draw, PoolTooSmallError, draw
from calibration.kinds import KINDS, UNTRAINED, Kind, Source
from calibration.rates import Line, Rate
from miaforge.core.roc import Floats
from miaforge.evaluate.audit.comparison.conclusion import Comparison, PassageScores, compare_sets
from miaforge.evaluate.audit.comparison.passages import Cutting, cut_passages
from miaforge.evaluate.audit.documents import Documents
from miaforge.validity.check import stored_check
from miaforge.validity.fluency import FluencyScores

VERDICT = "audit: `trained`"
LEVEL = 0.01
SIZES = (6, 12, 25, 60, 200)
_UNSEEN_PATENTS = Source("patents", start=200)
# The target has learnt the style of both sets, and its base is the control.
_TUNED_ON_OTHERS = [
    Kind("same source", (_UNSEEN_PATENTS,), (_UNSEEN_PATENTS,), "patents-once"),
    Kind("typos", (_UNSEEN_PATENTS,), (Source("patents-typos"),), "patents-once"),
]
_PLANTED, _SUSPECTS = 10, 30
_NOT_PLANTED = Source("patents", start=_SUSPECTS)
_PARTLY_PLANTED = Kind(
    "10 of 30",
    (
        Source("patents", _PLANTED / _SUSPECTS, stop=_SUSPECTS),
        replace(_NOT_PLANTED, share=1 - _PLANTED / _SUSPECTS),
    ),
    (_NOT_PLANTED,),
    "patents-ten-times",
)
# The unseen set has a second topic, so only a matched part can be tested.
_MIXED = Kind(
    "mixed",
    KINDS["patents-once"].members,
    (replace(_UNSEEN_PATENTS, share=0.5), Source("abstracts", 0.5)),
    "patents-once",
)


def lines(draws: int) -> Iterator[Line]:
    for kind in (KINDS["same source"], KINDS["typos"], KINDS["patents-once"], _PARTLY_PLANTED):
        _require_agreement_with_the_command(kind)
    yield from _false_alarms(draws)
    for name, texts in (("patents-once", "patents"), ("wikipedia-once", "articles (held out)")):
        yield from _power(f"25 {texts} planted once", _replays(KINDS[name], 25, draws))
    partly = _replays(_PARTLY_PLANTED, _SUSPECTS, draws)
    yield from _power("10 of 30 planted ten times", partly)
    yield from _standouts(partly)
    case = "50 planted once, half of the unseen on another topic"
    yield Line(VERDICT, case, _trained(_replays(_MIXED, 50, draws // 4)))
    code = _replays(KINDS["code-once"], 25, draws // 4, control=store.TARGET)
    yield Line(VERDICT, "25 pieces of code planted once, with a control (held out)", _trained(code))


def replay(
    drawn: Draw, model: str, seed: int, control: str | None = None, with_blind: bool = True
) -> Comparison:
    """One draw through the command's own code, on stored scores."""
    table, size = drawn.table.drop_columns("label"), int(drawn.is_member.sum())
    passages = cut_passages(Documents(table[:size]), Documents(table[size:]), Cutting(128, 16))
    rows, fluency = passages.documents, drawn.fluency()
    scores = PassageScores(
        drawn.scores(model)[rows],
        drawn.scores(control)[rows] if control else None,
        FluencyScores(fluency.measures[rows], fluency.unread[rows]),
    )

    def blind_scores() -> Floats | None:
        check = stored_check(passages.table) if with_blind else None
        return check.blind_scores if check and check.verdict == "leaky" else None

    return compare_sets(passages, scores, blind_scores, LEVEL, seed)


def _replays(kind: Kind, size: int, draws: int, control: str | None = None) -> list[Comparison]:
    return [replay(draw(kind, size, seed), kind.model, seed, control) for seed in range(draws)]


def _trained(comparisons: Iterable[Comparison]) -> Rate:
    return Rate.of(comparison.decision.conclusion == "trained" for comparison in comparisons)


def _total(rates: Iterable[Rate]) -> Rate:
    return sum(rates, Rate(0, 0))


def _false_alarms(draws: int) -> Iterator[Line]:
    """Each kind also has a quarter as many draws with its two sets swapped."""
    alarms = {kind: _alarms_by_size(kind, draws) for kind in UNTRAINED}
    alarms |= {kind.swapped(): _alarms_by_size(kind.swapped(), draws // 4) for kind in UNTRAINED}
    by_kind = {kind: _total(by_size.values()) for kind, by_size in alarms.items()}
    case = f"No training, {len(UNTRAINED)} kinds of difference, 6 to 200 documents a set"
    yield Line(VERDICT, case, _total(by_kind.values()), at_most=0.02)
    held_out = [rate for kind, rate in by_kind.items() if kind.held_out]
    yield Line(VERDICT, "The held-out kinds among them", _total(held_out), at_most=0.02)
    worst = max(by_kind, key=lambda kind: by_kind[kind].share)
    yield Line(VERDICT, f"The worst kind: {worst.name}", by_kind[worst], at_most=0.05)
    cells = {
        f"{kind.name}, {size} a set": rate
        for kind in UNTRAINED
        for size, rate in alarms[kind].items()
    }
    cell = max(cells, key=lambda name: cells[name].share)
    yield Line(VERDICT, f"The worst kind and size: {cell}", cells[cell], at_most=0.05)
    tuned = [
        rate
        for kind in _TUNED_ON_OTHERS
        for rate in _alarms_by_size(kind, draws, store.TARGET).values()
    ]
    case = "Tuned on other documents of the same source, with a control"
    yield Line(VERDICT, case, _total(tuned), at_most=0.02)


def _alarms_by_size(kind: Kind, draws: int, control: str | None = None) -> dict[int, Rate]:
    """The blind baselines are slow and can only withhold, so they are left out."""
    alarms: dict[int, list[bool]] = defaultdict(list)
    for seed, size in enumerate(islice(cycle(SIZES), draws)):
        try:
            drawn = draw(kind, size, seed)
        except PoolTooSmallError:
            size //= 2
            drawn = draw(kind, size, seed)
        comparison = replay(drawn, kind.model, seed, control, with_blind=False)
        alarms[size].append(comparison.decision.conclusion == "trained")
    return {size: Rate.of(outcomes) for size, outcomes in alarms.items()}


def _power(case: str, comparisons: list[Comparison]) -> Iterator[Line]:
    yield Line(VERDICT, case, _trained(comparisons), at_least=0.85)
    tested = [comparison for comparison in comparisons if not comparison.decision.obstacle]
    yield Line(VERDICT, "The same, where no check withholds", _trained(tested), at_least=0.97)


def _standouts(comparisons: list[Comparison]) -> Iterator[Line]:
    """The first documents of each draw are the planted ones."""
    found = [comparison for comparison in comparisons if not comparison.decision.obstacle]
    named = Rate.of(is_named for audit in found for is_named in audit.stands_out[:_PLANTED])
    yield Line("audit: stands out", "Each of those 10", named)
    wrong = Rate.of(document >= _PLANTED for audit in found for document in audit.standouts)
    yield Line("audit: stands out", "Named documents that were not planted", wrong, at_most=0.05)


def _require_agreement_with_the_command(kind: Kind, size: int = 30) -> None:
    """One draw through the real command, to show that a replay gives what a user gets."""
    drawn = draw(kind, size, seed=0)
    table = drawn.table.drop_columns("label")
    with tempfile.TemporaryDirectory() as folder:
        run = miaforge.audit(
            table[:size],
            table[size:],
            store.model_path(kind.model),
            Path(folder, "audit"),
            fluency_model=store.FLUENCY_MODEL,
            cache_dir=store.cache_folder(),
            examples=0,
            report=False,
        )
    real, replayed = run.info["audit"], replay(drawn, kind.model, seed=0).decision
    if (real["conclusion"], real["withheld_for"]) != (replayed.conclusion, replayed.obstacle):
        raise AssertionError(f"{kind.name}: audit gives {real}, but its replay {replayed}")
