"""Models that transformers runs. torch is imported only when the cache lacks an answer."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from miaforge.core.errors import InputError
from miaforge.core.roc import Floats
from miaforge.evaluate.backends.local.placer import Placer
from miaforge.evaluate.models.backend import Backend
from miaforge.evaluate.models.cache import Answers
from miaforge.evaluate.models.checkpoints import Checkpoint, resolve
from miaforge.evaluate.models.model import Model, stored_tokens
from miaforge.evaluate.models.passes import Pass
from miaforge.evaluate.models.placement import ModelSize, Placement
from miaforge.evaluate.options import Compute, ModelOptions
from miaforge.evaluate.values import Passage

if TYPE_CHECKING:
    from miaforge.evaluate.backends.local.backend import TransformersBackend

Twin = TypeVar("Twin", bound="TransformersCheckpoint")
PassResults = Iterator[tuple[Pass, np.ndarray]]


class TransformersCheckpoint(Model):
    """A model in transformers' format: a folder, a Hub id or an object in memory.

    It may have twins, which run it another way. Only one of them holds the weights at a time.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.placer = Placer()  # a pool gives all its models the same one
        self._original = self
        self._twins: dict[type[Model], TransformersCheckpoint] = {}

    @classmethod
    def identify(cls, model: Any, options: ModelOptions) -> Checkpoint:
        if isinstance(model, str | os.PathLike):
            return resolve(model)
        from miaforge.evaluate.backends.local.in_memory import checkpoint_of

        return checkpoint_of(model, options.tokenizer)

    @property
    def size(self) -> ModelSize | None:
        return self._measured if self._original is self else self._original.size

    @cached_property
    def _measured(self) -> ModelSize | None:
        if self.checkpoint.model is not None:
            return None
        from miaforge.evaluate.backends.local.sizes import measure

        return measure(self.checkpoint, self.reading.trust_remote_code)

    @cached_property
    def parameters(self) -> int | None:
        """For an adapter, those of its base. None if transformers cannot build the architecture."""

        def count() -> int | None:
            if self.checkpoint.model is not None:
                return sum(int(part.numel()) for part in self.checkpoint.model.parameters())
            with suppress(InputError):
                if self.size and self.size.is_in_transformers:
                    return self.size.parameters
            return None

        return cast(int | None, self.cache.value(self.owner, "parameters", count))

    @property
    def is_loaded(self) -> bool:
        return super().is_loaded or any(twin.is_loaded for twin in self._twins.values())

    def close(self) -> None:
        for twin in self._twins.values():
            twin.close()
        super().close()

    def _placement(self, device: str) -> Placement:
        return self._original.placer.place(self, self._original, device)

    def _twin(self, kind: type[Twin], **changes: Any) -> Twin:
        """The same checkpoint run another way. Its tokens count as this model's."""
        if kind not in self._twins:
            twin = kind(self.checkpoint, replace(self.options, **changes), self.cache, self.meter)
            twin.tokens, twin.dtypes_used, twin._original = self.tokens, self.dtypes_used, self
            self._twins[kind] = twin
        return cast(Twin, self._twins[kind])


class LocalModel(TransformersCheckpoint):
    backend_name = "transformers"
    access = "weights"
    shares_prefixes = True

    def load(self, compute: Compute) -> Backend:
        from miaforge.evaluate.backends.local.backend import TransformersBackend

        self._original.close()
        placement = self._placement(compute.device) if self.size else None
        trust = self.reading.trust_remote_code
        return TransformersBackend(self.checkpoint, compute, trust, placement)

    @property
    def backend(self) -> "TransformersBackend":
        return cast("TransformersBackend", super().backend)

    def gradient_norms(self, passages: Sequence[Passage], p: float) -> list[float | None]:
        # Gradients underflow in half precision.
        is_exact = self.facts["dtype"] in ("float32", "float64")
        model = self if is_exact else self._twin(LocalModel, dtype="float32")

        def compute(missing: list[Passage]) -> Answers:
            self._from_gradients.clear()
            run = partial(model.backend.gradient_norms, p=p)
            for finished, values in model._pass_each(missing, run):
                [index] = finished.serves
                if is_exact and len(values) > 1:
                    likelihoods = stored_tokens(finished.ids[finished.scored], values[1:])
                    self._from_gradients["", missing[index]] = likelihoods
                yield index, values[:1, :1].astype("<f4").tobytes()

        stored = model.fetch(["gradient", str(float(p))], passages, compute)
        return [float(np.frombuffer(value, "<f4")[0]) if value else None for value in stored]

    def divergences(
        self, passages: Sequence[Passage], reference: "LocalModel"
    ) -> list[Floats | None]:
        def compute(missing: list[Passage]) -> Answers:
            run = partial(self.backend.divergences, reference=reference.backend)
            for finished, values in self._pass_each(missing, run):
                yield finished.serves[0], values.astype("<f4").tobytes()

        scope = ["divergence", reference.owner.identity, reference.facts["dtype"]]
        stored = self.fetch(scope, passages, compute)
        return [np.frombuffer(value, "<f4").astype(float) if value else None for value in stored]

    def _pass_each(
        self, passages: Sequence[Passage], run: Callable[[list[Pass]], PassResults]
    ) -> PassResults:
        """A whole pass for each passage. One with no token to score gets an empty result."""
        passes = []
        for index, (ids, scored) in enumerate(self.encoder.encode(passages)):
            if len(scored):
                passes.append(Pass(ids, int(scored[0]), [index], scored=scored))
            else:
                yield Pass(ids, 1, [index]), np.empty((0, 1))
        self.meter.expect(sum(planned.tokens for planned in passes))
        for finished, values in run(passes):
            self._count(finished)
            yield finished, values
