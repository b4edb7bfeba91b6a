"""Whether `combined` keeps up with its best part, and learns neither noise nor a leak."""

from collections.abc import Iterator
from functools import cache

import numpy as np

import miaforge
from calibration import store
from calibration.draws import Draw, draw
from calibration.kinds import KINDS, PLANTED, UNTRAINED, Kind
from calibration.pools import pools
from calibration.rates import Line, Rate, worst_and_overall
from calibration.replaying import Replay
from miaforge.core.roc import Auroc, Floats, unit_numbers
from miaforge.evaluate.attacks.combined import Combined, token_features
from miaforge.evaluate.backends.local.model import LocalModel
from miaforge.evaluate.inputs.units import with_units
from miaforge.evaluate.models.cache import Cache
from miaforge.evaluate.models.checkpoints import resolve
from miaforge.evaluate.models.meter import Meter
from miaforge.evaluate.options import ModelOptions
from miaforge.evaluate.report.differences import paired_difference
from miaforge.evaluate.scoring.fitting import FittingRows, scored_out_of_fold
from miaforge.evaluate.values import Passage, TokenStats
from miaforge.validity.statistics import RankSum

LEVEL = 0.05
SIZES = (30, 100)  # rows of each class
ON_REFERENCE = ("reference", "wbc", "ez_mia")
_FEWER_DRAWS = 4  # a fit takes far longer than the other parts' draws


@cache
def _token_stats(model: str, pool: str) -> list[TokenStats]:
    """From the cache that the stored scores filled, so no weights are loaded."""
    checkpoint = resolve(store.model_path(model))
    opened = LocalModel(checkpoint, ModelOptions(), Cache(store.cache_folder()), Meter())
    return opened.likelihoods([("", Passage(text)) for text in pools()[pool].texts])


@cache
def _pool_features(model: str, pool: str, with_reference: bool) -> tuple[Floats, ...]:
    """The token features and the fixed attacks' scores of each text."""
    targets, parts = _token_stats(model, pool), store.scores(model, pool)
    references = [None] * len(targets)
    if with_reference:
        references = _token_stats(store.TARGET, pool)
        options = {"reference": store.TARGET, "cache_dir": store.cache_folder()}
        more = miaforge.score(
            pools()[pool].texts, store.model_path(model), attacks=ON_REFERENCE, **options
        )
        parts = np.hstack([parts, more])
    return np.array(list(map(token_features, targets, references))), parts


def fitted_scores(
    drawn: Draw, rows: FittingRows, model: str, with_reference: bool = False
) -> Floats:
    """A column for each fixed attack, and a last one for `combined`."""
    tokens, parts = (
        np.array([_pool_features(model, pool, with_reference)[side][n] for pool, n in drawn.places])
        for side in (0, 1)
    )
    combined = scored_out_of_fold(Combined(), np.hstack([tokens, parts]), rows, seed=0)
    return np.column_stack([parts, combined])


def rows_of(drawn: Draw) -> FittingRows:
    return FittingRows.of(with_units(drawn.table))


def lead_over_best_part(kind: Kind, size: int, seed: int, with_reference: bool):
    """Against the part that did best on these very rows, and with no allowance for fitting."""
    rows = rows_of(drawn := draw(kind, size, seed))
    *parts, combined = (
        Auroc.of(scores, rows.is_member, unit_numbers(rows.units))
        for scores in fitted_scores(drawn, rows, kind.model, with_reference).T
    )
    best = max(parts, key=lambda part: part.value)
    return paired_difference(combined, best, is_fitted=False, level=LEVEL)


def chance_test(drawn: Draw, model: str) -> tuple[RankSum, Floats]:
    rows = rows_of(drawn)
    scores = fitted_scores(drawn, rows, model)
    return RankSum.of(scores[:, -1], rows.is_member, rows.units, True), scores


def adds_false_signal(kind: Kind, size: int, seed: int) -> bool:
    """Whether only `combined` is a signal, with a control that is weaker than the target.

    Without a control, and with labels that were not drawn by lot, that cannot happen.
    """
    drawn = draw(kind, size, seed)
    test, scores = chance_test(drawn, kind.model)
    if test.lead < 1.96 * test.error:
        return False
    both = {"target": scores, "control": chance_test(drawn, store.FLUENCY_MODEL)[1]}
    replay = Replay(drawn.table, both, drawn.fluency(), (*store.ATTACKS, "combined"))

    def is_alone(rows) -> bool:
        return [row["attack"] for row in rows if row["reading"] == "signal"] == ["combined"]

    # The classifiers take most of the time, and can only take a signal away.
    return replay.evaluate(False)[-1]["reading"] == "signal" and is_alone(replay.evaluate())


def lines(draws: int) -> Iterator[Line]:
    seeds = range(max(draws // _FEWER_DRAWS, 1))
    leads = {
        f"{kind.name}, {size} a class, {'with' if with_reference else 'no'} reference": [
            lead_over_best_part(kind, size, seed, with_reference) for seed in seeds
        ]
        for kind in PLANTED
        for size in SIZES
        for with_reference in (False, True)
        if size <= kind.members[0].stop
    }
    below = {name: Rate.of(lead.high < 0 for lead in found) for name, found in leads.items()}
    mean = np.mean([lead.value for found in leads.values() for lead in found])
    case = f"{len(leads)} planted cases; the mean difference is {mean:+.3f}"
    yield from worst_and_overall("`combined` clearly below its best part", case, below, LEVEL)
    for name in ("same source", "near copies"):
        drawn = (draw(KINDS[name], size, seed) for size in SIZES for seed in range(draws))
        tests = [chance_test(rows, store.TARGET)[0] for rows in drawn]
        mean = 0.5 + np.mean([test.lead for test in tests])
        case = f"Random labels, {name}; the mean AUROC is {mean:.3f}"
        off_chance = Rate.of(abs(test.lead) > 1.96 * test.error for test in tests)
        yield Line("`combined` not at chance", case, off_chance, at_most=LEVEL)
    rates = {
        kind.name: Rate.of(adds_false_signal(kind, 130, seed) for seed in seeds)
        for kind in UNTRAINED
    }
    case = f"No training, a weaker control, {len(rates)} kinds"
    yield from worst_and_overall("`signal` of `combined` alone", case, rates, LEVEL)
