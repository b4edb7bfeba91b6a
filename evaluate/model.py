"""One model's answers: from the cache where it has them, and from a backend otherwise."""

import os
import socket
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np

from miaforge.core.errors import InputError
from miaforge.evaluate.backends.base import Backend, NotFiniteError
from miaforge.evaluate.cache import SAVE_NOW, Answers, Cache, Owner
from miaforge.evaluate.checkpoints import Checkpoint
from miaforge.evaluate.encoding import Encoded, Encoder, uses_tulu_format
from miaforge.evaluate.generation.drawing import Drawn, Order, draw, write_with_tokens
from miaforge.evaluate.generation.outcomes import Sample
from miaforge.evaluate.generation.prompts import Job
from miaforge.evaluate.meter import Meter
from miaforge.evaluate.requests import FLOOR, Access, Floats, LogProbsOnly, Passage, TokenStats
from miaforge.evaluate.settings import Compute, Reading
from miaforge.evaluate.sharing import Pass, Plan, plan_passes

_TOKEN = np.dtype([("id", "<i4"), ("predicted", "<f4", (4,))])
Prefixed = tuple[str, Passage]


class Model:
    """Loads its tokenizer and weights only when the cache lacks an answer.

    An answer is None where the passage has no token to score.
    """

    is_paid = False
    reasoning_tokens = 0  # that a reply may use before its text

    def __init__(
        self, checkpoint: Checkpoint, reading: Reading, compute: Compute, cache: Cache, meter: Meter
    ) -> None:
        self.checkpoint, self.reading = checkpoint, reading
        self.owner = Owner(checkpoint.identity, checkpoint.name)
        self.tokens: Counter[str] = Counter()
        self.outcomes: Counter[str] = Counter()  # of samples
        self.backend_name = "transformers" if compute.backend == "auto" else compute.backend
        self._compute, self._cache, self._meter = compute, cache, meter
        self._backend: Backend | None = None
        self._engine: dict[str, str] | None = None
        self._twins: dict[Compute, Model] = {}
        self._reading_scope = [asdict(reading), uses_tulu_format(checkpoint)]

    @property
    def is_cached(self) -> bool:
        return self._cache.folder is not None

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.checkpoint, self.reading)

    @cached_property
    def reading_facts(self) -> dict[str, Any]:
        facts = self._cache.value(self.owner, self._reading_scope, lambda: self.encoder.facts)
        return dict(facts)

    @property
    def backend(self) -> Backend:
        if self._backend is None:
            if self.backend_name == "vllm":
                from miaforge.evaluate.backends.vllm import VllmBackend as Kind
            else:
                from miaforge.evaluate.backends.local.backend import (  # type: ignore[assignment]
                    TransformersBackend as Kind,
                )
            # A remembered dtype spares the probe, and keeps new answers like the stored ones.
            dtype = self._engine["dtype"] if self._engine else self._compute.dtype
            compute = replace(self._compute, dtype=dtype)
            trust = self.reading.trust_remote_code
            self._backend = Kind(self.checkpoint, compute, self.encoder, trust)
        return self._backend

    @property
    def engine(self) -> dict[str, str]:
        """The backend's facts. They are remembered, so that a cached run need not load it."""
        if self._engine is None:
            self._engine = self._cache.value(self.owner, self._setup, lambda: self.backend.facts)
        return self._engine

    @property
    def _setup(self) -> list[object]:
        machine = socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES"), version("torch")
        return [self.backend_name, self._compute.device, self._compute.dtype, machine]

    @cached_property
    def parameters(self) -> int | None:
        def count() -> int | None:
            from miaforge.evaluate.backends.local.sizes import count_parameters

            return count_parameters(self.checkpoint, self.reading.trust_remote_code)

        has_weights = self.backend_name != "openai"
        return self._cache.value(self.owner, "parameters", count) if has_weights else None

    def describe(self) -> dict[str, Any]:
        engine = self._backend.facts if self._backend else self._engine or {}
        return {
            "name": self.checkpoint.name,
            "revision": self.checkpoint.identity,
            "backend": self.backend_name,
            **engine,
            **self.reading_facts,
            "parameters": self.parameters,
            "tokens": dict(self.tokens),
            **({"samples": dict(self.outcomes), **self._sampled_by} if self.outcomes else {}),
        }

    def lacks(self, access: Access, ask: bool = True) -> str | None:
        """What is missing, if the backend does not show this much of the model."""
        is_shown = self.backend_name == "transformers" or access in ("text", "log-probabilities")
        return None if is_shown else f"{access}, which vLLM does not give (transformers does)"

    def require(self, access: Access) -> None:
        if lack := self.lacks(access):
            raise InputError(f"an attack needs {lack}")

    def is_chat(self, style: str) -> bool:
        if style != "auto":
            return style == "chat"
        return self._has_chat_manners

    @cached_property
    def _has_chat_manners(self) -> bool:
        question = ["chat", self._reading_scope]
        return bool(self._cache.value(self.owner, question, lambda: self.encoder.is_chat))

    def close(self) -> None:
        for twin in self._twins.values():
            twin.close()
        if self._backend is not None:
            self._backend.close()
            self._backend = None

    def fit(self, passages: Sequence[Passage]) -> list[tuple[int, int]]:
        """For each passage: how many characters of its text fit the context, in how many tokens."""

        def compute(missing: list[Passage]) -> Answers:
            return enumerate(np.array(fit, "<i8").tobytes() for fit in self.encoder.fit(missing))

        stored = self._cache.fetch(self.owner, ["fit", self._reading_scope], passages, compute)
        return list(map(tuple, np.frombuffer(b"".join(stored), "<i8").reshape(-1, 2).tolist()))

    def token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        def compute(missing: list[str]) -> Answers:
            return enumerate(np.array(ids, "<i4").tobytes() for ids in self.encoder.ids(missing))

        stored = self._cache.fetch(self.owner, ["ids", self._reading_scope], texts, compute)
        return [np.frombuffer(value, "<i4").tolist() for value in stored]

    def token_spans(self, passage: Passage) -> list[list[int]]:
        question = ["spans", self._reading_scope, passage]
        return list(self._cache.value(self.owner, question, lambda: self.encoder.spans(passage)))

    def samples(
        self, counts: Mapping[Job, int], seed: int, is_chat: bool, spread: bool = False
    ) -> dict[Job, list[Sample]]:
        """The first so many samples of each job. The last two arguments matter to servers."""
        model = self._sampling_model
        if model is not self and self._backend is not None:
            self.close()  # vLLM wants the whole GPU
        pools = draw(counts, seed, model._fetch_samples, model._write) if counts else {}
        for samples in pools.values():
            self.tokens["prompted"] += sum(one.prompt_tokens for one in samples)
            self.tokens["sampled"] += sum(one.new_tokens for one in samples)
        return pools

    def likelihoods(self, questions: Sequence[Prefixed]) -> list[TokenStats | None]:
        self.require("log-probabilities")
        stored = self._fetch("likelihood", questions, self._compute_likelihoods)
        self.tokens["scored"] += sum(map(len, stored)) // _TOKEN.itemsize
        is_whole = not self.lacks("whole distributions")
        return [_token_stats(value, is_whole) if value else None for value in stored]

    def gradient_norms(self, passages: Sequence[Passage], p: float) -> list[float | None]:
        self.require("weights")
        model = self._exact()

        def compute(missing: list[Passage]) -> Answers:
            return model._each(missing, lambda passes: model.backend.gradient_norms(passes, p))

        stored = model._fetch(["gradient", str(float(p))], passages, compute)
        return [float(np.frombuffer(value, "<f4")[0]) if value else None for value in stored]

    def divergences(self, passages: Sequence[Passage], reference: "Model") -> list[Floats | None]:
        self.require("whole distributions")

        def compute(missing: list[Passage]) -> Answers:
            return self._each(
                missing, lambda passes: self.backend.divergences(passes, reference.backend)
            )

        scope = ["divergence", reference.owner.identity, reference.engine["dtype"]]
        stored = self._fetch(scope, passages, compute)
        return [np.frombuffer(value, "<f4").astype(float) if value else None for value in stored]

    def plan(self, questions: Sequence[Prefixed], branching: bool) -> tuple[list[Encoded], Plan]:
        """The questions' tokens, and passes whose `serves` index the questions."""
        encoded: list[Any] = [None] * len(questions)
        for prefix in {prefix for prefix, _ in questions}:
            places = [place for place, (own, _) in enumerate(questions) if own == prefix]
            found = self.encoder.encode([questions[place][1] for place in places], prefix)
            for place, one in zip(places, found, strict=True):
                encoded[place] = one
        wanted = [
            Pass(one.ids, int(one.scored[0]), [place])
            for place, one in enumerate(encoded)
            if len(one.scored)
        ]
        return encoded, plan_passes(wanted, branching)

    def _exact(self) -> "Model":
        """This model in at least float32: gradients underflow in half precision."""
        if self.engine["dtype"] in ("float32", "float64"):
            return self
        return self._twin(replace(self._compute, dtype="float32"))

    @cached_property
    def _sampling_model(self) -> "Model":
        from miaforge.evaluate.backends.vllm import preferred_for_sampling

        is_plain = self.checkpoint.model is None and self.checkpoint.base is None
        is_free = self._compute.backend == "auto" and self._compute.dtype != "split"
        if is_free and is_plain and preferred_for_sampling(self._compute.device):
            return self._twin(replace(self._compute, backend="vllm"))
        return self

    @property
    def _sampled_by(self) -> dict[str, Any]:
        model = self._sampling_model
        return {} if model is self else {"sampled_by": {"backend": "vllm", **model.engine}}

    def _twin(self, compute: Compute) -> "Model":
        if compute not in self._twins:
            twin = Model(self.checkpoint, self.reading, compute, self._cache, self._meter)
            twin.tokens, self._twins[compute] = self.tokens, twin
        return self._twins[compute]

    def _fetch_samples(
        self, questions: Sequence[Any], compute: Callable[[list[Any]], Answers]
    ) -> list[bytes]:
        return self._fetch("samples", questions, compute)

    def _write(self, orders: list[Order]) -> Iterator[Drawn | None]:
        return write_with_tokens(orders, self.encoder, lambda: self.backend, self._meter)

    def _fetch(
        self, kind: object, questions: Sequence[Any], compute: Callable[[list[Any]], Answers]
    ) -> list[bytes]:
        dtype = self.engine["dtype"]
        try:
            scope = [kind, self.backend_name, dtype, self._reading_scope]
            return self._cache.fetch(self.owner, scope, questions, compute)
        except NotFiniteError:
            if self._compute.dtype != "auto" or dtype not in ("float16", "split"):
                raise
        # These texts overflow a format that the probe passed.
        self.close()
        self._engine = {"dtype": "float32"}
        self._engine = self.backend.facts
        if self._engine["dtype"] == dtype:  # a quantised model keeps its own
            raise NotFiniteError(self.checkpoint.name, dtype)
        self._cache.replace_value(self.owner, self._setup, self._engine)
        return self._fetch(kind, questions, compute)

    def _compute_likelihoods(self, questions: list[Prefixed]) -> Answers:
        encoded, plan = self.plan(questions, branching=True)
        if plan.families and not self.backend.can_branch:
            encoded, plan = self.plan(questions, branching=False)
        yield from ((place, b"") for place, one in enumerate(encoded) if not len(one.scored))
        self._meter.expect(plan.tokens)
        for one, predictions in self.backend.predict(plan):
            self._count(one)
            for place in one.serves:
                ids, scored = encoded[place]
                tokens = np.empty(len(scored), _TOKEN)  # a lone column fills all four
                tokens["id"], tokens["predicted"] = ids[scored], predictions[scored - one.start]
                yield place, tokens.tobytes()
            if self.is_paid:
                yield SAVE_NOW

    def _each(
        self,
        passages: Sequence[Passage],
        run: Callable[[list[Pass]], Iterator[tuple[Pass, np.ndarray]]],
    ) -> Answers:
        """Answers that need a whole pass of their own."""
        passes = []
        for place, (ids, scored) in enumerate(self.encoder.encode(passages)):
            if len(scored):
                passes.append(Pass(ids, int(scored[0]), [place], scored=scored))
            else:
                yield place, b""
        self._meter.expect(sum(one.tokens for one in passes))
        for one, values in run(passes):
            self._count(one)
            yield one.serves[0], values.astype("<f4").tobytes()

    def _count(self, one: Pass) -> None:
        self.tokens["computed"] += one.tokens
        self._meter.advance(one.tokens)


def _token_stats(value: bytes, is_whole: bool) -> TokenStats:
    tokens = np.frombuffer(value, _TOKEN)
    columns = tokens["predicted"].T.astype(np.float64, order="C")
    np.sqrt(np.maximum(columns[2], FLOOR), out=columns[2])
    columns.flags.writeable = False  # all attacks share one answer
    ids = tokens["id"]
    return TokenStats(ids, *columns) if is_whole else LogProbsOnly(ids, columns[0])
