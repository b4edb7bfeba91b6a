"""How well each layer's hidden states separate the classes: Davies-Bouldin, and the probe."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from miaforge.core.roc import Floats, Mask
from miaforge.evaluate.analyses.labels import held_out
from miaforge.evaluate.analyses.sample import MeasuredRows, class_means, shuffled_band
from miaforge.evaluate.models.model import Model
from miaforge.evaluate.models.tokenizing import Encoded

if TYPE_CHECKING:
    from miaforge.evaluate.backends.local.hidden import HiddenStates


def measure_layers(
    names: Collection[str], model: Model, sample: MeasuredRows
) -> dict[str, pd.DataFrame]:
    """`separability`, `probe` or both, from the same passes."""
    from miaforge.evaluate.backends.local.backend import TransformersBackend
    from miaforge.evaluate.backends.local.hidden import HiddenStates

    network = cast(TransformersBackend, model.backend).network
    sample, texts = sample.tokens(model, 1)
    cut = (Encoded(ids, scored[: sample.settings.max_tokens]) for ids, scored in texts)
    states = HiddenStates(network, [Encoded(ids[: scored[-1] + 1], scored) for ids, scored in cut])
    tables = {}
    if "probe" in names:
        tables["probe"] = _probe(states, sample, network.device)
    if "separability" in names:
        labelings = sample.labelings()
        scores = np.transpose([davies_bouldin(means, labelings) for means in states.means])
        tables["separability"] = pd.DataFrame(
            {
                "layer": range(len(states.widths)),
                "davies_bouldin": scores[0],
                "shuffled": np.median(scores[1:], axis=0),
                **shuffled_band(scores),
            }
        )
    return {name: table.assign(**sample.counts) for name, table in tables.items()}


def davies_bouldin(points: Any, labelings: Mask) -> Floats:
    """For each labeling; NaN if a class is empty or the centroids coincide."""
    points = np.asarray(points, np.float64)
    points = points - points[:1]  # a large shared part would cost the expansion below its digits
    centroids = class_means(labelings, points)
    lengths, scatter = (points**2).sum(1), np.zeros(len(labelings))
    with np.errstate(invalid="ignore"):
        for in_class, centre in zip((labelings, ~labelings), centroids, strict=True):
            squares = lengths - 2 * centre @ points.T + (centre**2).sum(1, keepdims=True)
            scatter += (np.sqrt(np.maximum(squares, 0)) * in_class).sum(1) / in_class.sum(1)
    distance = np.linalg.norm(centroids[0] - centroids[1], axis=1)
    return np.asarray(scatter / np.where(distance > 1e-9 * scatter, distance, np.nan))


def _probe(states: "HiddenStates", sample: MeasuredRows, device: Any) -> pd.DataFrame:
    layers = probed_layers(len(states.widths), sample.settings.probed_layers)
    held = held_out(sample.rows, sample.seed)
    table = pd.DataFrame({"layer": layers, "accuracy": np.nan, "held_out": held.sum()})
    if not sample.where(held.tolist()).has_both_classes:
        return table.assign(chance_low=np.nan, chance_high=np.nan)
    truth = sample.labels[held]
    weights = 0.5 / np.where(truth, truth.sum(), (~truth).sum())
    guesses = _guesses(states, layers, sample, held, device)
    table["accuracy"] = [round(weights @ (guess == truth), 12) for guess in guesses]
    # At worst, a guess is right or wrong for a whole group.
    group_of = pd.factorize(sample.rows["group"].to_pandas()[held])[0]
    reach = min(1.96 * np.linalg.norm(np.bincount(group_of, weights)).item() / 2, 0.5)
    return table.assign(chance_low=0.5 - reach, chance_high=0.5 + reach)


def probed_layers(count: int, most: int | None) -> list[int]:
    """Evenly spaced, down from the last."""
    return sorted(np.linspace(count - 1, 0, min(most or count, count)).round().astype(int).tolist())


def _guesses(
    states: "HiddenStates", layers: list[int], sample: MeasuredRows, held: Mask, device: Any
) -> Iterator[Mask]:
    from miaforge.evaluate.backends.local.probe import ProbeSettings, predict_held_out

    settings = sample.settings
    design = ProbeSettings(
        **{name: getattr(settings, f"probe_{name}") for name in ProbeSettings.__match_args__}
    )
    for _, layer_states in states.token_states(layers, settings.probe_disk_gb * 1e9):
        yield predict_held_out(layer_states, sample.labels, held, design, sample.seed, device)
