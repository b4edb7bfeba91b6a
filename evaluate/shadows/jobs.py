"""The work behind a set of shadow models, in pieces that any worker can do.

A shadow's weights are not kept: its log-probabilities are all that is ever asked of it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Protocol

import numpy as np
import orjson

from miaforge.core.console import notify, progress
from miaforge.core.errors import InputError
from miaforge.core.hashing import fingerprint
from miaforge.core.roc import Floats, Mask
from miaforge.evaluate.models.cache import Answers
from miaforge.evaluate.models.lineup import Lineup
from miaforge.evaluate.models.model import Model, plan_likelihoods
from miaforge.evaluate.models.passes import Pass
from miaforge.evaluate.models.recipes import TrainingRecipe, usual_learning_rate
from miaforge.evaluate.models.training_texts import training_passes
from miaforge.evaluate.values import Passage

MOST_PILOTS = 4
_MOST_EXPOSURES = 4
_DOSE_RANGE = (0.001, 40)  # in usual learning rates
# Rounded doses let similar targets, such as a run's checkpoints, share their shadows.
_ROUND_FIGURES = (1, 1.5, 2, 3, 5, 7, 10)
_FIRST_SLOPE, _SLOPE_RANGE = 0.7, (0.4, 1.0)  # of the spread's logarithm over the dose's
# The spread grows with the number of steps, until AdamW's running averages have settled.
_GROWTH_EXPONENT, _MOST_GROWTH = 0.2, 2


class ShadowJob(Protocol):
    @property
    def key(self) -> str:
        """Equal for jobs with equal results."""

    def run(self, lineup: Lineup) -> list[bytes]:
        """The result, from the reference's cache if it is there."""


@dataclass(frozen=True, eq=False)
class ShadowTraining:
    """Fine-tune a copy of the reference. The result is each passage's log-probabilities."""

    label: str
    reference: str  # a hash of the model, and of how it reads texts
    passages: Sequence[Passage]
    trained_on: Mask
    recipe: TrainingRecipe

    @cached_property
    def key(self) -> str:
        texts = self.passages, self.trained_on.tolist()
        return fingerprint(["shadow 1", self.reference, texts, self.recipe.recorded])[:32]

    def run(self, lineup: Lineup) -> list[bytes]:
        base = lineup.model("reference")

        def compute(missing: list[Passage]) -> Answers:
            for model in (*lineup.models.values(), *lineup.references):
                model.close()  # training needs their memory
            return self._train_and_score(base, missing)

        return base.cache.fetch(base.owner, ["shadow", self.key], self.passages, compute)

    def passes(self, base: Model) -> list[Pass]:
        """What one epoch trains on."""
        seen = dict.fromkeys(compress(self.passages, self.trained_on))
        return training_passes(list(seen), base.encoder)[0]

    def _train_and_score(self, base: Model, passages: list[Passage]) -> Answers:
        from miaforge.evaluate.backends.local.backend import TransformersBackend
        from miaforge.evaluate.backends.local.loading import Loader
        from miaforge.evaluate.backends.local.training import fine_tune

        texts, encoded = self.passes(base), base.encoder.encode(passages)
        if not texts:
            raise InputError(
                f"{self.label} has no text to train on: shadow models need at least two groups of "
                "rows that are not near copies"
            )
        plan = plan_likelihoods(encoded, branching=False)
        saved = base.cache.unfinished_file(base.owner, f"{self.key}.safetensors")
        loader = Loader(base.checkpoint, base.compute.device, base.reading.trust_remote_code)
        tokens = self.recipe.exposures * sum(text.tokens for text in texts)
        with progress(f"Training {self.label}", tokens, "token") as bar:
            model, _ = fine_tune(loader, texts, self.recipe, saved, bar.update)
        if self.recipe.lora:
            model = model.get_base_model()  # which holds the adapter's layers
        in_memory = replace(base.checkpoint, name=self.label, model=model)
        backend = TransformersBackend(in_memory, replace(base.compute, dtype="auto"))
        try:
            yield from ((index, b"") for index, text in enumerate(encoded) if not len(text.scored))
            with progress(f"Scoring with {self.label}", plan.tokens, "token") as bar:
                for finished, predictions in backend.predict(plan):
                    for index in finished.serves:
                        log_probs = predictions[encoded[index].scored - finished.start, 0]
                        yield index, log_probs.astype("<f4").tobytes()
                    bar.update(finished.tokens)
        finally:
            backend.close()
        if saved:
            saved.unlink(missing_ok=True)


def log_probs_of(stored: bytes) -> Floats:
    return np.frombuffer(stored, "<f4").astype(np.float64)


@dataclass(frozen=True, eq=False)
class StrengthMatching:
    """Find a recipe that moves rows as far from the reference as the target has moved them.

    The measure is the spread, between rows, of the gain in mean log-probability, which needs no
    labels. Small pilots try doses: learning rates times exposures. The result is one JSON object.
    """

    pilot: ShadowTraining  # on a sample of the passages
    target: str  # its identity
    passage_count: int  # of which the pilot's are a sample
    may_change_exposures: bool

    @cached_property
    def key(self) -> str:
        settings = self.target, self.passage_count, self.may_change_exposures
        return fingerprint(["matching 1", self.pilot.key, settings])[:32]

    def run(self, lineup: Lineup) -> list[bytes]:
        base = lineup.model("reference")
        return [orjson.dumps(base.cache.value(base.owner, self.key, lambda: self._match(lineup)))]

    def _match(self, lineup: Lineup) -> dict[str, Any]:
        questions = [("", passage) for passage in self.pilot.passages]
        of_target, of_base = (
            np.array([stats.log_likelihood if stats else np.nan for stats in answers])
            for answers in (
                lineup.model(role).likelihoods(questions) for role in ("target", "reference")
            )
        )
        growth = (self.passage_count / len(questions)) ** _GROWTH_EXPONENT
        wanted = _log_spread(of_target - of_base) - math.log(min(growth, _MOST_GROWTH))
        usual = usual_learning_rate(self.pilot.recipe.lora)
        dose, errors = usual, dict[float, float]()
        while dose not in errors and len(errors) < MOST_PILOTS:
            pilot = replace(self.pilot, label=f"pilot {len(errors) + 1}", recipe=self._recipe(dose))
            found = [log_probs_of(row).mean() if row else np.nan for row in pilot.run(lineup)]
            errors[dose] = _log_spread(np.array(found) - of_base) - wanted
            dose = _rounded(float(np.clip(_next_dose(errors), *np.multiply(_DOSE_RANGE, usual))))
        best = min(errors, key=lambda tried: abs(errors[tried]))
        if abs(errors[best]) > math.log(2):
            notify(
                f"No pilot came close to the strength of {lineup.target.checkpoint.name}: the best "
                f"moved rows {math.exp(errors[best]):.2g} times as far. Is --reference its base?"
            )
        return self._recipe(best).recorded

    def _recipe(self, dose: float) -> TrainingRecipe:
        """A high dose is spread over exposures, since a high learning rate damages a model."""
        recipe, exposures = self.pilot.recipe, self.pilot.recipe.exposures
        if self.may_change_exposures:
            exposures = min(math.ceil(dose / usual_learning_rate(recipe.lora)), _MOST_EXPOSURES)
        return replace(recipe, exposures=exposures, learning_rate=float(f"{dose / exposures:.2g}"))


def _log_spread(gains: Floats) -> float:
    known = gains[~np.isnan(gains)]
    return math.log(max(known.std() if len(known) else 0, 1e-9))


def _next_dose(errors: dict[float, float]) -> float:
    """A secant step in logarithms, from the last two pilots."""
    *earlier, (dose, error) = errors.items()
    slope = _FIRST_SLOPE
    if earlier:
        slope = (error - earlier[-1][1]) / math.log(dose / earlier[-1][0])
    return dose * math.exp(-error / float(np.clip(slope, *_SLOPE_RANGE)))


def _rounded(dose: float) -> float:
    exponent = math.floor(math.log10(dose))
    choices = [float(f"{figure}e{exponent}") for figure in _ROUND_FIGURES]
    return min(choices, key=lambda choice: abs(math.log(choice / dose)))
