"""A model behind an OpenAI-compatible server."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from miaforge.core.errors import InputError, MiaforgeError
from miaforge.core.hashing import fingerprint
from miaforge.evaluate.backends.openai.connection import Connection, RejectedError
from miaforge.evaluate.backends.openai.server import Call, Server, echoed_log_probs
from miaforge.evaluate.backends.weightless import WeightlessModel
from miaforge.evaluate.generation.pilot import Pilot, lively_job
from miaforge.evaluate.models.cache import Cache, Owner
from miaforge.evaluate.models.checkpoints import Checkpoint, resolve
from miaforge.evaluate.models.meter import Meter
from miaforge.evaluate.models.samples import OK, Drawn, Job, Order, Pools, Sample, new_tokens
from miaforge.evaluate.models.tokenizing import Encoder
from miaforge.evaluate.options import ModelOptions
from miaforge.evaluate.values import Access, Decoding

_COMPLETIONS_ONLY = re.compile(r"davinci|babbage|turbo-instruct")  # OpenAI's
_ECHO_PROBE = "The harbour silted up in 1874, and the town turned to rope."


class ApiModel(WeightlessModel):
    backend_name = "openai"
    is_paid = True

    def __init__(
        self,
        checkpoint: Checkpoint,
        options: ModelOptions,
        cache: Cache,
        meter: Meter,
        flag_prefix: str = "--",
    ) -> None:
        """`flag_prefix` lets messages name the paraphraser's flags."""
        super().__init__(checkpoint, options, cache, meter)
        self._connection = Connection(options.base_url, options.api_key_env, flag_prefix)
        self.server = Server(checkpoint.name, self._connection, options)
        self._facts = {"dtype": "the server's"}
        self._pilots = {
            spread: Pilot(checkpoint.name, options.max_refused, spread) for spread in (False, True)
        }
        self._probes: dict[str, bool] = {}

    @classmethod
    def identify(cls, model: Any, options: ModelOptions, flag_prefix: str = "--") -> Checkpoint:
        if not isinstance(model, str | os.PathLike) or not os.fspath(model).strip():
            raise InputError("a model behind an API is given by its name on the server")
        name, url = os.fspath(model), Connection(options.base_url, None, flag_prefix).url
        return Checkpoint(name, "", fingerprint([url, name]))

    @property
    def backend(self) -> Any:
        return self.server

    def describe(self) -> dict[str, Any]:
        usage = self.server.usage
        spent = {key: usage[key] for key in ("requests", "prompt_tokens", "completion_tokens")}
        cost = self.options.price(usage["prompt_tokens"], usage["completion_tokens"])
        return {
            **super().describe(),
            "base_url": self._connection.url,
            "served_as": sorted(filter(None, self.server.served)),
            "fields_left_out": sorted(self.server.dialect.left_out),
            "usage": {**spent, "cost": cost},
        }

    def reset_bill(self) -> None:
        self.server.usage.clear()

    @cached_property
    def is_chat(self) -> bool:
        if self.options.prompt_style == "auto" and self.reading.chat_template:
            return False  # the chat endpoint would put the server's template in its place
        if self.options.prompt_style == "auto" and self._tokenizer is None:
            return not _COMPLETIONS_ONLY.search(self.checkpoint.name)
        return super().is_chat

    def lacks(self, access: Access, may_probe: bool = True) -> str | None:
        """Unless `may_probe`, the server is not asked, and is taken to echo log-probabilities."""
        if access == "text":
            return None
        if access != "log-probabilities":
            return f"{access}, which no API gives (--backend transformers does)"
        if self._tokenizer is None:
            return f"{access}: a server that echoes them, and the model's --tokenizer"
        if may_probe and not self._probed("echo", self._echoes):
            url = self._connection.url
            return f"{access}, and {url} does not echo them for this tokenizer's ids"
        return None

    def ignores_top_k(self) -> bool:
        """A server that honours top_k=1 gives the same text for different seeds."""

        def honours() -> bool:
            job = lively_job(self.is_chat, Decoding(temperature=1.5, top_k=1))
            try:
                drawn = list(self._write([Order(job, seed, [0]) for seed in (1, 1000)]))
            except InputError as error:
                if "top_k" not in str(error):
                    raise
                return False
            # Only openings are compared, since rounding can make greedy texts diverge later.
            return len({sample.text[:40] for _, _, sample in filter(None, drawn)}) == 1

        return not self._probed("top_k", honours)

    def samples(self, counts: Mapping[Job, int], seed: int, spread: bool = False) -> Pools:
        return self._pilots[spread].draw(counts, partial(super().samples, seed=seed))

    def _fetch_samples(self, questions: Sequence[Any], compute: Any) -> list[bytes]:
        # The tokenizer only sets lengths, so a paid reply outlives a change of it.
        fields = self.options.extra_fields, self.options.reasoning_tokens
        scope = ["samples", self.is_chat or self.reading.chat_format, fields, self._weights]
        stored = self.cache.fetch(self.owner, scope, questions, compute)
        # An empty sample that was stored without its finish reason may be a blocked reply.
        doubtful = [index for index, value in enumerate(stored) if _is_doubtful(value)]
        again = [questions[index] for index in doubtful]
        answers = self.cache.fetch(self.owner, [*scope, "empty"], again, compute)
        for index, value in zip(doubtful, answers, strict=True):
            stored[index] = value
        return stored

    def _format_of(self, job: Job) -> object:
        """Behind a chat endpoint, the server applies its own template."""
        return None if self.is_chat else super()._format_of(job)

    def fetch(self, kind: object, questions: Sequence[Any], compute: Any) -> list[bytes]:
        return super().fetch([kind, self._weights], questions, compute)

    @cached_property
    def _weights(self) -> object:
        """What a local server runs, since one port serves many models over time.

        While the server is off, it is taken to be the model that was last seen there.
        """
        if not self._connection.is_local:
            return None
        if (listed := self._connection.listed(self.checkpoint.name)) is not None:
            self.cache.replace_value(self.owner, "listed", listed)
        # If it is named by its folder or Hub id, that content counts too.
        content = None
        if self._tokenizer and self._tokenizer.name == self.checkpoint.name:
            content = self._tokenizer.identity
        return [self.cache.value(self.owner, "listed", lambda: listed), content]

    def _write(self, orders: list[Order]) -> Iterator[Drawn | None]:
        calls = []
        for order in orders:
            job = order.job
            is_chat = job.is_turn and self.is_chat
            text = job.prompt
            if job.is_turn and not is_chat:
                text = self.encoder.template.generation_prompt(job.turns)
            calls.append(Call(order, text, is_chat, new_tokens(job, self.encoder.count)))
        lengths = {call.order.job: call.max_tokens for call in calls}
        self.meter.expect(sum(call.max_tokens * len(call.order.indexes) for call in calls))
        # The stored replies that a run resumes from have a provider, which the new ones must share.
        question = ["provider", self.options.extra_fields]
        noted = self.cache.known_value(self.owner, question)
        self.server.provider = self.server.provider or noted
        for drawn in self.server.write(calls):
            if self.server.provider and not noted:
                noted = self.cache.value(self.owner, question, lambda: self.server.provider)
            if drawn:
                self.meter.advance(lengths[drawn[0]])
            yield drawn

    def _probed(self, name: str, probe: Any) -> bool:
        """Only success is remembered: a server that fails may be mended."""
        if name not in self._probes:
            question = [name, self._reading_scope]
            self._probes[name] = self.cache.value(self.owner, question, lambda: False) or probe()
            self.cache.replace_value(self.owner, question, self._probes[name])
        return self._probes[name]

    def _echoes(self) -> bool:
        ids = np.array(self.encoder.ids([_ECHO_PROBE])[0])
        try:
            reply = self.server.echo(ids)
        except InputError as error:
            if isinstance(error, RejectedError) or "HTTP 404" in str(error):
                return False
            raise
        is_same_text = (reply["choices"][0].get("text") or "").strip().startswith(_ECHO_PROBE)
        return is_same_text and echoed_log_probs(reply, len(ids)) is not None

    def _find_tokenizer(self) -> Checkpoint | None:
        """Servers such as vLLM's name a model by its folder or Hub id, which has the tokenizer."""
        name = self.checkpoint.name
        is_loadable = re.fullmatch(r"[\w.-]+/[\w.-]+", name) or Path(name, "config.json").is_file()
        if self.options.tokenizer is not None or not is_loadable:
            return super()._find_tokenizer()
        try:
            found = resolve(name)
            # One that does not load, say because it has code of its own, must not stop the run.
            owner, question = Owner(found.identity, name), ["loads", self.reading.trust_remote_code]
            self.cache.value(owner, question, lambda: bool(Encoder(found, self.reading)))
            return found
        except MiaforgeError:
            return None


def _is_doubtful(stored: bytes) -> bool:
    sample = Sample(*orjson.loads(stored))
    return sample.outcome == OK and not sample.text and not sample.finish_reason
