"""Scores and planted models, each computed once and kept in the calibration folder."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from tokenizers import Tokenizer

import miaforge
from calibration.pools import Pool, pools
from miaforge.core.hashing import fingerprint
from miaforge.core.output import atomic_file
from miaforge.core.roc import Floats
from miaforge.evaluate.models.checkpoints import resolve
from miaforge.validity.fluency import MEASURES, is_unread
from miaforge.validity.options import DEFAULT_FLUENCY_MODEL

TARGET = "EleutherAI/pythia-70m"
FLUENCY_MODEL = DEFAULT_FLUENCY_MODEL
ATTACKS = MEASURES  # which are also the default attacks


@dataclass(frozen=True)
class Planting:
    """The target, trained on the first `members` texts of a pool."""

    name: str
    pool: str
    members: int
    exposures: int = 1
    learning_rate: float = 5e-5  # the default of `miaforge plant`


PLANTINGS = {
    planting.name: planting
    for planting in (
        Planting("patents-once", "patents", 200),
        Planting("patents-ten-times", "patents", 30, exposures=10),
        Planting("patents-faintly", "patents", 200, learning_rate=5e-6),
        Planting("wikipedia-once", "wikipedia", 150),
        Planting("code-once", "code", 150),
    )
}


def folder() -> Path:
    return Path(os.environ.get("MIAFORGE_CALIBRATION_DIR", "build/calibration")).absolute()


def cache_folder() -> Path:
    """miaforge's own cache. With it, a command that is run on the pools loads no model."""
    return folder() / "cache"


def model_path(model: str) -> str:
    """What `--model` takes: a Hub id as it is, or the folder of a planting, trained if absent."""
    if model not in PLANTINGS:
        return model
    planting, output = PLANTINGS[model], folder() / "models" / model
    if output.exists():
        return str(output)
    pool = pools()[planting.pool]
    labels = [int(number < planting.members) for number in range(len(pool))]
    miaforge.plant(
        pa.table({"text": pool.texts, "label": labels}),
        TARGET,
        output,
        exposures=planting.exposures,
        learning_rate=planting.learning_rate,
    )
    return str(output)


@cache
def scores(model: str, pool: str) -> Floats:
    """A row for each of the pool's texts, and a column for each of `ATTACKS`."""
    score_together(model, [pool])
    return np.load(_file(model, pools()[pool]))


@cache
def unread(pool: str) -> NDArray[np.bool]:
    """For each text, whether the fluency model is out of its depth."""
    texts = list(pools()[pool].texts)
    losses = scores(FLUENCY_MODEL, pool)[:, ATTACKS.index("loss")]
    # The first token has no prediction.
    counts = [len(encoding) - 1 for encoding in _fluency_tokenizer().encode_batch(texts)]
    return np.array(list(map(is_unread, texts, counts, losses)))


@cache
def _fluency_tokenizer() -> Tokenizer:
    return Tokenizer.from_file(str(resolve(FLUENCY_MODEL).file("tokenizer.json")))


def score_together(model: str, names: Sequence[str]) -> None:
    """Store the scores that are missing. A text that begins another costs no pass of its own."""
    missing = [pools()[name] for name in names if not _file(model, pools()[name]).exists()]
    if not missing:
        return
    texts = sorted({text for pool in missing for text in pool.texts})
    with tempfile.TemporaryDirectory() as scratch:
        run = miaforge.run_attacks(
            pa.table({"id": [f"{number:06}" for number in range(len(texts))], "text": texts}),
            model_path(model),
            Path(scratch, "run"),
            attacks=ATTACKS,
            cache_dir=cache_folder(),
            examples=0,
            report=False,
        )
        table = run.scores.pivot(index="id", columns="attack", values="score")
    by_text = dict(zip(texts, table[list(ATTACKS)].to_numpy(), strict=True))
    for pool in missing:
        file = _file(model, pool)
        file.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(file) as partial, partial.open("wb") as stream:
            np.save(stream, np.array([by_text[text] for text in pool.texts]))


def score_everything() -> None:
    sharing = ["patents", "patents-versions", "patents-short"]
    for names in (sharing, *([name] for name in pools())):
        for model in (TARGET, FLUENCY_MODEL):
            score_together(model, names)
    for planting in PLANTINGS.values():
        score_together(planting.name, [planting.pool])


def _file(model: str, pool: Pool) -> Path:
    content = fingerprint([pool.texts, repr(PLANTINGS.get(model))])[:12]
    return folder() / "scores" / model.rpartition("/")[2] / f"{pool.name}-{content}.npy"
