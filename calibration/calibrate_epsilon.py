"""The bound on epsilon: with no training, under a known epsilon, and on planted canaries."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import expit

import miaforge
from calibration import store
from calibration.edits import first_words
from calibration.pools import pile_documents
from calibration.rates import Line, Rate, worst_and_overall
from miaforge.builders.canaries.builder import KINDS
from miaforge.core.epsilon import DELTA, LEVEL, JointTest, ranked_hits
from miaforge.core.roc import Floats, Mask
from miaforge.evaluate.report.judging import judge
from miaforge.evaluate.report.reading import ScoredRows
from miaforge.evaluate.report.results import results_of
from miaforge.evaluate.scoring.metrics import metric_rows
from miaforge.validity.statistics import buckets_of_digests

VERDICT = "`epsilon_low`"
CANARIES, EXPOSURES, WORDS = 300, 2, 24


def best_bound(cells: Sequence[tuple[Floats, Mask]], delta: float) -> float:
    """As `evaluate` gives it. A cell has a row of scores for each attack, and the coins."""
    return max(
        JointTest(len(coins), len(scores), delta, LEVEL / len(cells))
        .bound(ranked_hits(row, coins))
        .epsilon
        for scores, coins in cells
        for row in scores
    )


def has_signal(cells: Sequence[tuple[Floats, Mask]]) -> bool:
    """As `evaluate` judges canaries, which need beat no baseline."""
    rows, stored = [], []
    for subset, (scores, coins) in zip(KINDS, cells, strict=True):
        numbers = np.arange(len(coins))
        hashes = numbers.astype(np.uint64)
        common = {"subset": subset, "model": "target", "labels_hold": "yes", "epsilon_low": 0}
        common |= {"blind_auroc": np.nan, "verdict": "inconclusive"}
        figures = zip(store.ATTACKS, metric_rows(scores, coins, hashes, None), strict=True)
        rows += [{**row, **common, "attack": attack} for attack, row in figures]
        samples = (ScoredRows(row, coins, numbers, buckets_of_digests(hashes)) for row in scores)
        stored.append(((subset, "target"), dict(zip(store.ATTACKS, samples, strict=True))))
    targets, _ = judge(results_of(rows, stored))
    return bool(targets.having("signal"))


@dataclass(frozen=True)
class RandomisedResponse:
    """Tells each coin truly with odds of exp(epsilon), and with chance delta for certain."""

    epsilon: float
    delta: float = 0.0

    def __str__(self) -> str:
        return f"epsilon {self.epsilon:g}, delta {self.delta:g}"

    def best_bound(self, seed: int) -> float:
        """Of two kinds of 500 canaries, under eight attacks that break ties differently."""
        random, cells = np.random.default_rng(seed), []
        for _ in range(2):
            coins = random.random(500) < 0.5
            answers = coins == (random.random(500) < expit(self.epsilon))
            told = np.where(random.random(500) < self.delta, 3 * coins - 1, answers)
            cells.append((told + random.random((8, 500)), coins))
        return best_bound(cells, self.delta)


MECHANISMS = [*map(RandomisedResponse, (0.5, 1, 2)), RandomisedResponse(1, 1e-3)]


def planted_run(folder: Path) -> miaforge.Run:
    """The real commands, with the model before planting as the control."""
    openings = (first_words(text, WORDS) for text in pile_documents("USPTO Backgrounds")[:400])
    train = folder / "train.jsonl"
    train.write_text("".join(json.dumps({"text": text}) + "\n" for text in openings))
    canaries = miaforge.build_canaries(
        train, folder / "canaries", train_output=folder / "new.jsonl", count=CANARIES
    )
    model = store.folder() / "models" / "canaries"
    miaforge.plant(canaries, store.TARGET, model, exposures=EXPOSURES)
    options = {"cache_dir": store.cache_folder(), "fluency_model": "none", "report": False}
    return miaforge.run_attacks(canaries, model, folder / "run", control=store.TARGET, **options)


def lines(draws: int) -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as folder:
        run = planted_run(Path(folder))
        metrics, scores = run.metrics, run.scores
    untrained = [
        rows.pivot(index="attack", columns="id", values="score").to_numpy()
        for _, rows in scores[scores["model"] == store.TARGET].groupby("subset")
    ]
    # No coin has touched this model, so new coins make a new draw.
    tosses = (np.random.default_rng(seed).random for seed in range(draws))
    drawn = [[(cell, toss(cell.shape[1]) < 0.5) for cell in untrained] for toss in tosses]
    rate = Rate.of(map(has_signal, drawn))
    yield Line("`signal`", f"No training, {CANARIES} canaries", rate, at_most=LEVEL)
    rate = Rate.of(best_bound(cells, DELTA) > 0 for cells in drawn)
    yield Line(VERDICT, f"Above 0 with no training, {CANARIES} canaries", rate, at_most=LEVEL)

    rates = {
        str(mechanism): Rate.of(
            mechanism.best_bound(seed) > mechanism.epsilon for seed in range(draws)
        )
        for mechanism in MECHANISMS
    }
    case = f"Above the true epsilon of {len(MECHANISMS)} randomised responses"
    yield from worst_and_overall(VERDICT, case, rates, LEVEL)

    planted = metrics[metrics["labels_hold"] == "yes"]
    best = planted.loc[planted["epsilon_low"].idxmax()]
    case = (
        f"Above 1.5 after two exposures of {CANARIES} canaries "
        f"(it is {best['epsilon_low']:.2f}, of at most {best['epsilon_ceiling']:.2f})"
    )
    yield Line(VERDICT, case, Rate.of([best["epsilon_low"] > 1.5]), at_least=1)
