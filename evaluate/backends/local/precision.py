"""Judging a dtype by how far it moves texts' scores from those in float32."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from miaforge.core.roc import Floats
from miaforge.evaluate.backends.local import hardware
from miaforge.evaluate.backends.local.loading import Loader
from miaforge.evaluate.backends.local.network import Network
from miaforge.evaluate.backends.local.products import has_tensor_cores
from miaforge.evaluate.models.backend import Predictions
from miaforge.evaluate.models.passes import Pass
from miaforge.evaluate.models.placement import Gpu
from miaforge.evaluate.models.probe_texts import PROBE_TEXTS
from miaforge.evaluate.models.tokenizing import Encoder
from miaforge.evaluate.values import FLOOR, Passage, share_size

# The root mean square change that a dtype may cause: 1 to 2% of how much texts differ.
TOLERANCES = {"loss": 0.005, "min_k": 0.01, "min_k_pp": 0.01}
_LOWEST_SHARE = 0.2


def fastest_accurate(loader: Loader, encoder: Encoder, choices: Sequence[str]) -> str:
    """The first of `choices` that agrees with the last. They are loaded one at a time."""
    passes = probe_passes(encoder)
    expected = predictions_in(choices[-1], loader, passes)
    for dtype in choices[:-1]:
        if dtype == "split" and not can_split(loader.place(dtype).gpus):
            continue
        if are_tolerable(score_changes(predictions_in(dtype, loader, passes), expected)):
            return dtype
    return choices[-1]


def can_split(gpus: Sequence[Gpu]) -> bool:
    return bool(gpus) and all(has_tensor_cores(hardware.device_of(gpu)) for gpu in gpus)


def probe_passes(encoder: Encoder) -> list[Pass]:
    encoded = encoder.encode([Passage(text) for text in PROBE_TEXTS])
    return [Pass(ids, 1, [index]) for index, (ids, _) in enumerate(encoded) if len(ids) > 1]


def predictions_in(dtype: str, loader: Loader, passes: Sequence[Pass]) -> list[Predictions]:
    with closing(Network(loader.load(dtype), dtype, loader.checkpoint.name)) as network:
        rows = network.predict(passes).cpu().numpy()
    return np.split(rows, np.cumsum([sequence.predictions for sequence in passes[:-1]]))


def score_changes(
    found: Sequence[Predictions], expected: Sequence[Predictions]
) -> dict[str, float]:
    """For each attack that `found` has the columns for, the root mean square change over texts."""
    with np.errstate(all="ignore"):  # an overflow gives NaN, which is within no tolerance
        scores = np.array(list(map(_scores, found)))
        changes = scores - np.array(list(map(_scores, expected)))[:, : scores.shape[1]]
        return dict(zip(TOLERANCES, np.sqrt(np.mean(changes**2, 0)).tolist(), strict=False))


def are_tolerable(changes: dict[str, float]) -> bool:
    return all(change <= TOLERANCES[attack] for attack, change in changes.items())


def _scores(predictions: Predictions) -> list[float]:
    def lowest_mean(values: Floats) -> float:
        return float(np.sort(values)[: share_size(_LOWEST_SHARE, len(values))].mean())

    log_probs, *distribution = predictions.astype(np.float64).T
    scores = [float(log_probs.mean()), lowest_mean(log_probs)]
    if distribution:
        mean, variance, _ = distribution
        scores.append(lowest_mean((log_probs - mean) / np.sqrt(np.maximum(variance, FLOOR))))
    return scores
