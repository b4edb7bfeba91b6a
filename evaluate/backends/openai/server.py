"""A model behind an OpenAI-compatible server. Servers ignore fields, so each reply is checked."""

import json
import threading
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from miaforge.core.chat import Chat
from miaforge.core.console import notify
from miaforge.core.errors import InputError, MiaforgeError, printable
from miaforge.evaluate.backends.openai.connection import (
    Connection,
    RejectedError,
    ServerError,
    in_parallel,
)
from miaforge.evaluate.backends.openai.dialect import Dialect, row_outcome
from miaforge.evaluate.backends.weightless import estimated_count, estimated_head
from miaforge.evaluate.generation.pilot import lively_job
from miaforge.evaluate.models.backend import Predictions
from miaforge.evaluate.models.passes import Ids, Pass, Plan
from miaforge.evaluate.models.samples import OK, Drawn, Order, Sample
from miaforge.evaluate.options import Serving

_FLOORED = -9999  # what vLLM's server puts for minus infinity
_MESSAGE_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id")
# A reply that ended in any other way was withheld, whatever the server calls that.
_STOPPED = ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "tool_calls")
_AT_LIMIT = ("length", "max_tokens", "model_length")
Json = dict[str, Any]


class Call(NamedTuple):
    order: Order
    text: str
    is_chat: bool
    max_tokens: int


class Server:
    can_branch = False

    def __init__(self, model: str, connection: Connection, serving: Serving) -> None:
        self._model, self._connection, self._serving = model, connection, serving
        self.dialect = Dialect()
        self.usage: Counter[str] = Counter()
        self.served: set[str] = set()  # the models, fingerprints and providers that replies name
        self.provider: str | None = None  # the first that a router chose
        self._noting_provider = threading.Lock()
        self._failed_prompts = 0

    def write(self, calls: Sequence[Call]) -> Iterator[Drawn | None]:
        """Each sample, and None after every reply. What a reply leaves out is asked for again."""
        waiting = deque(calls)

        def take() -> Call | None:
            if not waiting:
                return None
            call = waiting.popleft()
            now, later = _consecutive(call.order.indexes, self.dialect.max_choices)
            if later:
                waiting.appendleft(_with_indexes(call, later))
            return _with_indexes(call, now)

        for finished in self._in_parallel(take, self._ask):
            for call, (samples, reply) in finished:
                job, _, indexes = call.order
                if reply:
                    self._book_samples(reply, samples)
                if len(samples) < len(indexes):
                    waiting.appendleft(_with_indexes(call, indexes[len(samples) :]))
                yield from ((job, *pair) for pair in zip(indexes, samples, strict=False))
            yield None

    def predict(self, plan: Plan) -> Iterator[tuple[Pass, Predictions]]:
        waiting = iter(plan.alone)
        for finished in self._in_parallel(lambda: next(waiting, None), lambda p: self.echo(p.ids)):
            for sequence, reply in finished:
                self._book(reply, len(sequence.ids), 0)
                log_probs = echoed_log_probs(reply, len(sequence.ids))
                if log_probs is None:
                    raise MiaforgeError(
                        f"{self._connection.url} gave no finite log-probability for every token"
                    )
                yield sequence, log_probs[sequence.start - 1 :, None]

    def echo(self, ids: Ids) -> Json:
        # Token ids, since a server adds its own start token to text.
        fields = {"prompt": ids.tolist(), "echo": True, "logprobs": 0, "max_tokens": 0}
        return self._connection.post("/completions", {"model": self._model, **fields})

    def _in_parallel(self, take: Any, send: Any) -> Iterator[list[tuple[Any, Any]]]:
        self._connection.client  # noqa: B018 (made once, before the threads need it)
        return in_parallel(take, send, self._serving.concurrency, self._connection.stopping)

    def _ask(self, call: Call) -> tuple[list[Sample], Json | None]:
        """No samples if the dialect has changed, and the call is to be sent again."""
        path, body = self._request(call)
        count = len(call.order.indexes)
        try:
            reply = self._connection.post(path, {**body, **self._serving.extra_fields})
        except (RejectedError, ServerError) as error:
            is_rejected = isinstance(error, RejectedError)
            if isinstance(error, RejectedError):
                if outcome := row_outcome(error):
                    return [Sample("", outcome)] * count, None
                if self.dialect.adapt(body, error):
                    return [], None
            if self._takes_another_prompt(call):
                if not self._failed_prompts:
                    notify(f"Going on without a prompt that the server cannot take: {error}")
                self._failed_prompts += 1
                return [Sample("", "failed")] * count, None
            if is_rejected and self.dialect.keep_to_openai(body):
                return [], None
            raise
        self._keep_to_one_provider(reply)
        samples = _samples(reply, call)
        if len(samples) < count:
            self.dialect.max_choices = min(self.dialect.max_choices, len(samples))
        return samples, reply

    def _keep_to_one_provider(self, reply: Json) -> None:
        """A router such as OpenRouter spreads requests over providers, whose weights differ."""
        if not isinstance(reply.get("provider"), str) or "provider" in self._serving.extra_fields:
            return
        with self._noting_provider:
            self.provider = self.provider or reply["provider"]
        if reply["provider"] != self.provider:
            names = printable(" and ".join(sorted([self.provider, reply["provider"]])))
            raise InputError(
                f"{names} both answered for {self._model}, and may quantise it differently; choose "
                """one with --request-fields '{"provider": {"only": ["NAME"]}}'"""
            )

    def _request(self, call: Call) -> tuple[str, Json]:
        job, seed, indexes = call.order
        allowed = call.max_tokens + self._serving.reasoning_tokens
        body = {
            "model": self._model,
            **(_chat_fields(job.turns) if call.is_chat else {"prompt": call.text}),
            **self.dialect.fields(
                job.decoding, seed + indexes[0], len(indexes), allowed, call.is_chat
            ),
        }
        return "/chat/completions" if call.is_chat else "/completions", body

    def _takes_another_prompt(self, failed: Call) -> bool:
        """Whether the same request works with a harmless prompt, so that the row is at fault."""
        if self._connection.stopping.is_set():
            return False
        job = lively_job(failed.is_chat, failed.order.job.decoding)
        call = Call(failed.order._replace(job=job), job.prompt, failed.is_chat, max_tokens=1)
        path, body = self._request(call)
        try:
            reply = self._connection.post(path, {**body, **self._serving.extra_fields})
        except RejectedError as error:
            return row_outcome(error) == "reasoning"  # one token is too few for such a model
        except MiaforgeError:
            return False
        self._book_samples(reply, _samples(reply, call))
        return True

    def _book_samples(self, reply: Json, samples: list[Sample]) -> None:
        prompt_tokens = sum(sample.prompt_tokens for sample in samples)
        self._book(reply, prompt_tokens, sum(sample.new_tokens for sample in samples))

    def _book(self, reply: Json, prompt_tokens: int, new_tokens: int) -> None:
        if reply.get("system_fingerprint") == "fp_ollama" and not self.served:
            notify(
                "Ollama takes top_k from the model's Modelfile alone, and uses 40 if it has none. "
                "For samples from the whole vocabulary, put `PARAMETER top_k 0` there."
            )
        self.usage.update(requests=1, prompt_tokens=prompt_tokens, completion_tokens=new_tokens)
        names = [reply.get(key) for key in ("model", "system_fingerprint", "provider")]
        self.served.add(" ".join(map(str, filter(None, names))))


def _chat_fields(chat: Chat) -> Json:
    """A chat as the API takes it. Strict servers reject the keys that only trainers know."""
    messages = [{key: turn[key] for key in _MESSAGE_KEYS if key in turn} for turn in chat.turns]
    for message in messages:
        if "tool_calls" in message:
            message["tool_calls"] = list(map(_with_written_arguments, message["tool_calls"]))
    return {"messages": messages, "tools": chat.tools} if chat.tools else {"messages": messages}


def _with_written_arguments(call: Any) -> Any:
    """The API wants a call's arguments as a JSON string, where many files have an object."""
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict) or isinstance(function.get("arguments", ""), str):
        return call
    return {**call, "function": {**function, "arguments": json.dumps(function["arguments"])}}


def echoed_log_probs(reply: Json, count: int) -> Predictions | None:
    """The log-probabilities of the prompt's tokens after the first, if the reply has them."""
    values = (reply["choices"][0].get("logprobs") or {}).get("token_logprobs") or []
    if len(values) < count or values[0] is not None:
        return None
    found = np.array(values[1:count], np.float32)  # a null becomes NaN
    return found if np.all((found > _FLOORED) & (found <= 0)) else None


def _samples(reply: Json, call: Call) -> list[Sample]:
    choices = sorted(reply["choices"], key=lambda choice: choice.get("index") or 0)
    usage = reply.get("usage") or {}
    hidden = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
    billed = usage.get("completion_tokens") or 0
    # Gemini bills its thinking in the total alone.
    beyond = (usage.get("total_tokens") or 0) - (usage.get("prompt_tokens") or 0) - billed
    if usage.get("prompt_tokens") and beyond > 0:
        billed, hidden = billed + beyond, max(hidden, beyond)
    read = [_read(choice, bool(hidden)) for choice in choices[: len(call.order.indexes)]]
    estimates = [estimated_count(text) for text, _ in read]
    billed = billed or sum(estimates)
    full = [_finish_reason(choice) in _AT_LIMIT for choice in choices]
    if sum(full) > 1 and billed <= call.max_tokens:  # llama.cpp counts one choice alone
        billed = sum(
            call.max_tokens if is_full else n for is_full, n in zip(full, estimates, strict=False)
        )
    prompt_tokens = usage.get("prompt_tokens") or estimated_count(call.text)
    # The limit was raised for reasoning, or ignored. Longer samples would match more by chance.
    overlong = billed - hidden > (call.max_tokens + 1) * len(read)
    samples = []
    for place, (text, outcome) in enumerate(read):
        if overlong and "think>" not in text:
            text = estimated_head(text, call.max_tokens)
        share = billed // len(read) + (place < billed % len(read))
        finish = _finish_reason(choices[place])
        samples.append(Sample(text, outcome, 0 if place else prompt_tokens, share, finish))
    return samples


def _read(choice: Json, has_reasoned: bool) -> tuple[str, str]:
    message = choice.get("message") or {}
    text = message.get("content") or choice.get("text") or ""
    if isinstance(text, list):  # content in parts
        text = "".join(part.get("text") or "" for part in text if part.get("type") == "text")
    text = text.encode(errors="replace").decode()  # JSON can hold half a surrogate pair
    if message.get("refusal") or _finish_reason(choice) == "refusal":
        return text, "refused"
    if _finish_reason(choice) not in (*_STOPPED, *_AT_LIMIT):
        return text, "filtered"
    has_reasoned |= bool(message.get("reasoning") or message.get("reasoning_content"))
    ran_out = bool(message) and not text and _finish_reason(choice) in _AT_LIMIT
    return text, "reasoning" if ran_out or (has_reasoned and not text.strip()) else OK


def _finish_reason(choice: Json) -> str:
    return str(choice.get("finish_reason") or "stop").lower()  # some servers give none


def _consecutive(indexes: Sequence[int], most: int) -> tuple[Sequence[int], Sequence[int]]:
    """The indexes that fit one request, whose samples have consecutive seeds; and the rest."""
    count = sum(index == indexes[0] + place for place, index in enumerate(indexes[:most]))
    return indexes[:count], indexes[count:]


def _with_indexes(call: Call, indexes: Sequence[int]) -> Call:
    return call._replace(order=call.order._replace(indexes=indexes))
