"""A model's answers: from the cache where it has them, and from its backend otherwise."""

import os
import socket
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from typing import Any, ClassVar, get_args

import numpy as np
import orjson

from miaforge.core.console import notify
from miaforge.core.errors import InputError
from miaforge.evaluate.chat.formats import CHAT_READING
from miaforge.evaluate.chat.template import uses_tulu_format
from miaforge.evaluate.models.backend import Backend, NotFiniteError
from miaforge.evaluate.models.cache import SAVE_NOW, Answers, Cache, Owner
from miaforge.evaluate.models.checkpoints import Checkpoint, resolve
from miaforge.evaluate.models.dtypes import finest, is_automatic
from miaforge.evaluate.models.meter import Meter
from miaforge.evaluate.models.passes import Ids, Pass, Plan, plan_passes
from miaforge.evaluate.models.placement import ModelSize
from miaforge.evaluate.models.samples import (
    Drawn,
    Job,
    Order,
    Pools,
    Sample,
    draw,
    write_with_tokens,
)
from miaforge.evaluate.models.tokenizing import Encoded, Encoder
from miaforge.evaluate.options import Compute, ModelOptions, Reading
from miaforge.evaluate.values import FLOOR, Access, LogProbsOnly, Passage, TokenStats

_STORED_TOKEN = np.dtype([("id", "<i4"), ("predicted", "<f4", (4,))])
_OF_ONE_TASK = ("role", "tokens", "samples", "shots", "seconds")  # keys of a worker's report
Prefixed = tuple[str, Passage]  # a prefix that is read but not scored, and the passage after it
Computing = Callable[[list[Any]], Answers]


class Model:
    """Loads its tokenizer and weights only when the cache lacks an answer.

    Each backend has a subclass, which states what it can answer and implements `load`.
    """

    backend_name: ClassVar[str]  # as run.json records it, and a part of every cache key
    access: ClassVar[Access]  # the most that it always shows of a model
    has_weights: ClassVar[bool] = True  # whether a model's name means a folder or a Hub id
    is_paid: ClassVar[bool] = False
    shares_prefixes: ClassVar[bool] = False  # for cost estimates, which cannot ask the backend

    def __init__(
        self, checkpoint: Checkpoint, options: ModelOptions, cache: Cache, meter: Meter
    ) -> None:
        self.checkpoint, self.options, self.cache, self.meter = checkpoint, options, cache, meter
        self.reading, self.compute = options.only(Reading), options.only(Compute)
        self.owner = Owner(checkpoint.identity, checkpoint.name)
        self.tokens: Counter[str] = Counter()
        self.outcomes: Counter[str] = Counter()  # of samples
        self.dtypes_used: set[str] = set()  # for the answers so far, if `auto` chose them
        self._least_dtype: str | None = None
        self._from_workers: dict[str, Any] = {}
        self._backend: Backend | None = None
        self._facts: dict[str, str] | None = None
        self._reading_scope: list[object] = [
            self.reading.of_plain_text,
            uses_tulu_format(checkpoint.name),
        ]
        # True suffixes with their samples, beside which a stock reply is recognised.
        self.recent_continuations: list[tuple[str, list[Sample]]] = []
        self._from_gradients: dict[Prefixed, bytes] = {}  # likelihoods that need no further pass

    @classmethod
    def identify(cls, model: Any, options: ModelOptions) -> Checkpoint:
        """What the user named with --model, pinned to content that cannot change."""
        return resolve(model)

    def load(self, compute: Compute) -> Backend:
        raise NotImplementedError

    def lacks(self, access: Access, may_probe: bool = True) -> str | None:
        """What is missing, in words, if the backend does not show this much of the model."""
        levels = get_args(Access)
        if levels.index(access) <= levels.index(self.access):
            return None
        return f"{access}, which --backend {self.backend_name} does not give (transformers does)"

    def require(self, access: Access) -> None:
        if lack := self.lacks(access):
            raise InputError(f"an attack needs {lack}")

    def ignores_top_k(self) -> bool:
        return False

    @property
    def parameters(self) -> int | None:
        return None

    @property
    def size(self) -> ModelSize | None:
        """None unless the model is loaded from files, and so needs a place in the plan."""
        return None

    @property
    def sampling_backend(self) -> str:
        return self.backend_name

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.checkpoint, self.reading)

    @cached_property
    def reading_facts(self) -> dict[str, Any]:
        return dict(self.cache.value(self.owner, self._reading_scope, lambda: self.encoder.facts))

    @cached_property
    def chat_facts(self) -> dict[str, str]:
        """How chats are written for this model. Only a run that writes one asks."""
        question = ["template", CHAT_READING, self._reading_scope, self.reading.recorded]
        return dict(self.cache.value(self.owner, question, lambda: self.encoder.template.facts))

    @cached_property
    def is_chat(self) -> bool:
        if self.options.prompt_style != "auto":
            return self.options.prompt_style == "chat"
        if self.reading.chat_template:
            return True
        question = ["chat", self._reading_scope]
        return bool(self.cache.value(self.owner, question, lambda: self.encoder.is_chat))

    @property
    def backend(self) -> Backend:
        self.facts  # noqa: B018 (a remembered dtype keeps new answers like the stored ones)
        return self._loaded()

    @property
    def is_loaded(self) -> bool:
        return self._backend is not None

    @property
    def facts(self) -> dict[str, str]:
        """The backend's facts. They are remembered, so that a cached run need not load it."""
        if self._facts is None:
            facts = self.cache.value(self.owner, self._hardware, lambda: self._loaded().facts)
            if self._least_dtype and _is_coarser(facts["dtype"], self._least_dtype):
                facts = self._loaded().facts
                self.cache.replace_value(self.owner, self._hardware, facts)
            self._facts = facts
        return self._facts

    @property
    def planned_dtype(self) -> str:
        """The dtype of the next load. It is "auto" until one has been chosen."""
        return self._facts["dtype"] if self._facts else self._least_dtype or self.compute.dtype

    def require_dtype(self, dtype: str) -> None:
        """Under `--dtype auto`, use this dtype or a finer one from now on."""
        if self.compute.dtype != "auto" or not is_automatic(dtype):
            return
        self._least_dtype = finest([dtype, self._least_dtype or dtype])
        if self._facts and _is_coarser(self._facts["dtype"], dtype):
            self.close()
            self._facts = None

    def recall_dtype(self) -> None:
        """Plan for the dtype that an earlier run on this hardware ended in, as `facts` will."""
        if self._facts is None and (facts := self.cache.known_value(self.owner, self._hardware)):
            self.require_dtype(facts["dtype"])

    def note_dtype(self) -> None:
        """Record that the run has answers in the present dtype, if `auto` chose it."""
        if self.compute.dtype == "auto" and is_automatic(self.planned_dtype):
            self.dtypes_used.add(self.planned_dtype)

    def adopt(self, entry: Mapping[str, Any], dtypes: Iterable[str]) -> None:
        """Count a worker's work with this model as done here. `entry` is from `describe`."""
        self.tokens.update(entry["tokens"])
        self.outcomes.update(entry.get("samples", {}))
        self._from_workers |= {key: entry[key] for key in entry if key not in _OF_ONE_TASK}
        for dtype in dtypes:
            self.dtypes_used.add(dtype)
            self.require_dtype(dtype)
        is_current = "dtype" in entry and not _is_coarser(entry["dtype"], self.planned_dtype)
        if self._facts is None and is_current:
            self._facts = {key: entry[key] for key in ("device", "dtype", "kernel") if key in entry}
            self.cache.replace_value(self.owner, self._hardware, self._facts)

    def describe(self) -> dict[str, Any]:
        """The model's entry in run.json."""
        return {
            "name": self.checkpoint.name,
            "revision": self.checkpoint.identity,
            "backend": self.backend_name,
            **self._from_workers,
            **(self._backend.facts if self._backend else self._facts or {}),
            **self.reading_facts,
            **vars(self).get("chat_facts", {}),
            "parameters": self.parameters,
            "tokens": dict(self.tokens),
            **({"samples": dict(self.outcomes)} if self.outcomes else {}),
        }

    def reset_counts(self) -> None:
        self.tokens.clear()
        self.outcomes.clear()
        self.dtypes_used.clear()
        self.recent_continuations.clear()

    def reset_bill(self) -> None:
        """Forget what a server has charged. It is kept when the same rows are scored again."""

    def close(self) -> None:
        if self._backend is not None:
            self._backend.close()
            self._backend = None

    def fit(self, passages: Sequence[Passage]) -> list[tuple[int, int]]:
        """For each passage: how many characters of its text fit the context, in how many tokens."""

        def compute(missing: list[Passage]) -> Answers:
            return enumerate(np.array(fit, "<i8").tobytes() for fit in self.encoder.fit(missing))

        stored = self._fetch_read("fit", passages, compute)
        return list(map(tuple, np.frombuffer(b"".join(stored), "<i8").reshape(-1, 2).tolist()))

    def chat_faults(self, passages: Sequence[Passage]) -> list[str | None]:
        """For each chat row, why it has no token to score, if it has none."""

        def compute(missing: list[Passage]) -> Answers:
            return enumerate(orjson.dumps(self.encoder.chat_fault(chat)) for chat in missing)

        return list(map(orjson.loads, self._fetch_read("chat fault", passages, compute)))

    def token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        def compute(missing: list[str]) -> Answers:
            return enumerate(np.array(ids, "<i4").tobytes() for ids in self.encoder.ids(missing))

        stored = self._fetch_read("ids", texts, compute)
        return [np.frombuffer(value, "<i4").tolist() for value in stored]

    def token_spans(self, passages: Sequence[Passage]) -> list[np.ndarray]:
        """For each passage, a row for each scored token: where it starts and ends in the text."""

        def compute(missing: list[Passage]) -> Answers:
            return enumerate(
                np.array(spans, "<i4").tobytes() for spans in map(self.encoder.spans, missing)
            )

        stored = self._fetch_read("spans", passages, compute)
        return [np.frombuffer(value, "<i4").reshape(-1, 2).astype(np.int64) for value in stored]

    def likelihoods(self, questions: Sequence[Prefixed]) -> list[TokenStats | None]:
        """None where a passage has no token to score."""
        self.require("log-probabilities")
        stored = self.fetch("likelihood", questions, self._compute_likelihoods)
        self.tokens["scored"] += sum(map(len, stored)) // _STORED_TOKEN.itemsize
        has_distributions = not self.lacks("whole distributions")
        return [_token_stats(value, has_distributions) if value else None for value in stored]

    def samples(self, counts: Mapping[Job, int], seed: int, spread: bool = False) -> Pools:
        """The first so many samples of each job. `spread` is for a paid model's `Pilot`."""
        pools = (
            draw(counts, seed, self._fetch_samples, self._write, self._format_of) if counts else {}
        )
        for samples in pools.values():
            self.tokens["prompted"] += sum(sample.prompt_tokens for sample in samples)
            self.tokens["sampled"] += sum(sample.new_tokens for sample in samples)
        return pools

    def encode(self, questions: Sequence[Prefixed]) -> list[Encoded]:
        encoded: dict[int, Encoded] = {}
        for prefix in {prefix for prefix, _ in questions}:
            indexes = [index for index, question in enumerate(questions) if question[0] == prefix]
            found = self.encoder.encode([questions[index][1] for index in indexes], prefix)
            encoded.update(zip(indexes, found, strict=True))
        return [encoded[index] for index in range(len(questions))]

    def fetch(self, kind: object, questions: Sequence[Any], compute: Computing) -> list[bytes]:
        """Cached answers that depend on the weights. `compute` is as in `Cache.fetch`."""
        dtype = self.facts["dtype"]
        try:
            scope = [kind, self.backend_name, dtype, self._reading_scope]
            answers = self.cache.fetch(self.owner, scope, questions, compute, self._as_json)
        except NotFiniteError:
            if self.compute.dtype != "auto" or dtype not in ("float16", "split"):
                raise
            if self.size and self.size.quantised_bytes:
                raise
        else:
            self.note_dtype()
            return answers
        notify(f"These texts overflow {self.checkpoint.name} in {dtype}; it goes on in float32.")
        self.require_dtype("float32")
        if self.facts["dtype"] == dtype:  # a quantised model in memory keeps its dtype
            raise NotFiniteError(self.checkpoint.name, dtype)
        return self.fetch(kind, questions, compute)

    def _loaded(self) -> Backend:
        if self._backend is None:
            self._backend = self.load(replace(self.compute, dtype=self.planned_dtype))
        return self._backend

    def _fetch_read(self, kind: str, questions: Sequence[Any], compute: Computing) -> list[bytes]:
        """Cached answers that depend on the tokenizer alone."""
        scope = [kind, self._reading_scope]
        return self.cache.fetch(self.owner, scope, questions, compute, self._as_json)

    def _as_json(self, passage: Passage) -> object:
        """A passage in a cache key. A chat's tokens depend on the template too."""
        if passage.prompt is None:
            return passage[:3]
        return [*passage, CHAT_READING, self.chat_facts]

    def _format_of(self, job: Job) -> object:
        """What a job's samples depend on that the model's cache keys do not say."""
        if not job.is_turn:
            return None
        is_chosen = self.reading.chat_template or "chat_date" in self.chat_facts
        return [CHAT_READING, self.chat_facts] if job.chat or is_chosen else None

    @property
    def _hardware(self) -> list[object]:
        machine = socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES"), version("torch")
        return [self.backend_name, self.compute.device, self.compute.dtype, machine]

    def _fetch_samples(self, questions: Sequence[Any], compute: Computing) -> list[bytes]:
        return self.fetch("samples", questions, compute)

    def _write(self, orders: list[Order]) -> Iterator[Drawn | None]:
        return write_with_tokens(orders, self.encoder, lambda: self.backend, self.meter)

    def _compute_likelihoods(self, questions: list[Prefixed]) -> Answers:
        remaining = []
        for index, question in enumerate(questions):
            if question in self._from_gradients:
                yield index, self._from_gradients.pop(question)
            else:
                remaining.append(index)
        encoded = self.encode([questions[index] for index in remaining])
        for index, (_, scored) in zip(remaining, encoded, strict=True):
            if not len(scored):
                yield index, b""
        plan = plan_likelihoods(encoded, branching=True)
        if plan.families and not self.backend.can_branch:
            plan = plan_likelihoods(encoded, branching=False)
        self.meter.expect(plan.tokens)
        for finished, predictions in self.backend.predict(plan):
            self._count(finished)
            for served in finished.serves:
                ids, scored = encoded[served]
                stored = stored_tokens(ids[scored], predictions[scored - finished.start])
                yield remaining[served], stored
            if self.is_paid:
                yield SAVE_NOW

    def _count(self, finished: Pass) -> None:
        self.tokens["computed"] += finished.tokens
        self.meter.advance(finished.tokens)


def _is_coarser(dtype: str, other: str) -> bool:
    return is_automatic(dtype) and is_automatic(other) and finest([dtype, other]) != dtype


def plan_likelihoods(encoded: Sequence[Encoded], branching: bool) -> Plan:
    """Passes whose `serves` are indexes into `encoded`."""
    wanted = [
        Pass(ids, int(scored[0]), [index])
        for index, (ids, scored) in enumerate(encoded)
        if len(scored)
    ]
    return plan_passes(wanted, branching)


def stored_tokens(ids: Ids, predictions: np.ndarray) -> bytes:
    tokens = np.empty(len(ids), _STORED_TOKEN)
    tokens["id"], tokens["predicted"] = ids, predictions  # a single column fills all four
    return tokens.tobytes()


def _token_stats(value: bytes, has_distributions: bool) -> TokenStats:
    tokens = np.frombuffer(value, _STORED_TOKEN)
    columns = tokens["predicted"].T.astype(np.float64, order="C")
    np.sqrt(np.maximum(columns[2], FLOOR), out=columns[2])
    columns.flags.writeable = False  # all attacks share one answer
    ids = tokens["id"]
    return TokenStats(ids, *columns) if has_distributions else LogProbsOnly(ids, columns[0])
