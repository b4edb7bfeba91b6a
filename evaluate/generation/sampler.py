"""Answers requests for sampled text. Requests with equal settings draw on one pool of samples."""

from collections.abc import Sequence
from typing import Any

from miaforge.evaluate.chat.passages import chat_of
from miaforge.evaluate.generation.outcomes import as_reply, judged
from miaforge.evaluate.generation.prompts import PrefixAndSuffix, Prompting, split
from miaforge.evaluate.generation.requests import Continuations, Regenerated, Replies, usable
from miaforge.evaluate.generation.stock_replies import TEXTS_TO_COMPARE, refusing_stock_replies
from miaforge.evaluate.models.model import Model
from miaforge.evaluate.models.samples import Job, Sample
from miaforge.evaluate.values import GREEDY, UnscorableError


class Sampler:
    """For one model. `continued` and `replied` collect what the run will save."""

    def __init__(self, model: Model, prompting: Prompting, seed: int) -> None:
        self.model, self._prompting, self._seed = model, prompting, seed
        self.continued: list[tuple[Continuations, str, str, list[Sample]]] = []
        self.replied: list[tuple[str, list[Sample]]] = []

    def job(self, request: Continuations | Replies) -> tuple[Job, PrefixAndSuffix]:
        decoding = request.decoding if request.decoding.temperature else GREEDY
        if isinstance(request, Replies):
            job = Job(request.message, self.model.is_chat, request.max_tokens, decoding)
            return job, PrefixAndSuffix("", "")
        parts = self._split(request)
        length = request.max_tokens or parts.rest
        if request.passage.prompt is not None and not chat_of(request.passage).is_continuation:
            chat = self._prompting.chat(request.passage)
            return Job(chat.turns[-1]["content"], True, length, decoding, chat.to_json()), parts
        prompt = self._prompting.prompt(parts.prefix, self.model.is_chat)
        return Job(prompt, self.model.is_chat, length, decoding), parts

    def replies(self, requests: Sequence[Replies]) -> list[Any]:
        jobs = [self.job(request)[0] for request in requests]
        drawn = self.model.samples(wanted_counts(jobs, requests), self._seed, spread=True)
        pools = {
            job: [judged(sample, job.is_turn) for sample in pool] for job, pool in drawn.items()
        }
        self.replied += [(job.prompt, pool) for job, pool in pools.items()]
        self.model.outcomes.update(sample.outcome for pool in pools.values() for sample in pool)
        pairs = zip(jobs, requests, strict=True)
        return [list(map(as_reply, pools[job][: request.count])) for job, request in pairs]

    def continuations(self, requests: Sequence[Continuations]) -> list[Any]:
        keys = [request.with_count(0) for request in requests]
        largest: dict[Continuations, Continuations] = {}
        for key, request in zip(keys, requests, strict=True):
            if key not in largest or request.count > largest[key].count:
                largest[key] = request
        pools = self._continue(list(largest.values()))
        answers: list[Any] = []
        for key, request in zip(keys, requests, strict=True):
            pool = pools[largest[key]]
            try:
                if isinstance(pool, UnscorableError):
                    raise pool
                suffix, samples = pool
                answers.append(Regenerated(suffix, usable(map(as_reply, samples[: request.count]))))
            except UnscorableError as reason:
                answers.append(reason)
        return answers

    def _continue(self, requests: list[Continuations]) -> dict[Continuations, Any]:
        """For each request: the true suffix and the judged samples, or why there are none."""
        pools: dict[Continuations, Any] = {}
        jobs = {}
        for request in requests:
            try:
                jobs[request] = self.job(request)
            except UnscorableError as reason:
                pools[request] = reason
        counts = wanted_counts([job for job, _ in jobs.values()], list(jobs))
        drawn = self.model.samples(counts, self._seed)
        for request, (job, (prefix, rest)) in jobs.items():
            suffix = rest.strip()
            # A base model that repeats its prompt has written that, and it is scored.
            repeated = prefix if job.is_turn and request.passage.prompt is None else ""
            samples = [judged(sample, job.is_turn, repeated, suffix) for sample in drawn[job]]
            pools[request] = suffix, samples
        self._finish(pools, [request for request, (job, _) in jobs.items() if job.is_turn])
        for request, (job, _) in jobs.items():
            suffix, samples = pools[request]
            self.continued.append((request, job.prompt, suffix, samples[: request.count]))
        return pools

    def _finish(self, pools: dict[Continuations, Any], of_chats: list[Continuations]) -> None:
        """Mark the stock replies among a chat model's samples, and count all outcomes."""
        if of_chats:
            compared = [pools[request] for request in of_chats]
            # A small batch, as at the end of a budget, is compared with earlier texts too.
            compared += self.model.recent_continuations[: max(0, TEXTS_TO_COMPARE - len(compared))]
            self.model.recent_continuations = compared[:TEXTS_TO_COMPARE]
            suffixes, samples = zip(*compared, strict=True)
            marked = zip(suffixes, refusing_stock_replies(suffixes, samples), strict=True)
            pools.update(zip(of_chats, marked, strict=False))  # without the earlier texts
        for pool in pools.values():
            if not isinstance(pool, UnscorableError):
                self.model.outcomes.update(sample.outcome for sample in pool[1])

    def _split(self, request: Continuations) -> PrefixAndSuffix:
        passage, share, most = request.passage, request.prefix, request.max_prefix_tokens
        parts = split(passage, share, request.longer_suffix)
        while most and passage.prompt is None and len(parts.prefix.encode()) > most:
            [tokens] = self.model.token_ids([parts.prefix])
            share *= min(0.99, most / len(tokens))
            shorter = split(passage, share, request.longer_suffix)
            if len(tokens) <= most or share * len(passage.text) < 1:
                break
            parts = shorter
        return parts


def wanted_counts(
    jobs: Sequence[Job], requests: Sequence[Continuations | Replies]
) -> dict[Job, int]:
    """The most samples that any request wants of each job. Greedy samples are all one."""
    counts: dict[Job, int] = {}
    for job, request in zip(jobs, requests, strict=True):
        counts[job] = max(counts.get(job, 0), request.count if job.decoding.temperature else 1)
    return counts
