"""Samples in cohorts: many prompts' samples that advance together, a token at a time."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from miaforge.core.errors import MiaforgeError
from miaforge.evaluate.backends.local.allocator import Buffers
from miaforge.evaluate.backends.local.hardware import is_out_of_memory, release_memory, room_on
from miaforge.evaluate.backends.local.head import hidden_states
from miaforge.evaluate.backends.local.network import Network
from miaforge.evaluate.backends.local.picking import NOT_FINITE, Picker
from miaforge.evaluate.backends.local.shared_prompts import SharedPrompts
from miaforge.evaluate.backends.local.stepping import OnePrompt, Step, Stepper
from miaforge.evaluate.models.backend import Draw, NotFiniteError
from miaforge.evaluate.models.passes import Ids

FinishedSample = tuple[Draw, int, list[int]]
_ROWS = {"cpu": 512, "cuda": 4096}  # more make the products no faster, and results rarer
# A small model's weights are quick to read, so more rows would only outgrow the CPU's cache.
_SMALL_MODEL_PARAMETERS, _SMALL_MODEL_ROWS = 1 << 27, 200
_CPU_BYTES = 2 << 30  # for a cohort's keys, values and logits
_PROBE_STEPS = 3


class _DrawPart(NamedTuple):
    draw: Draw
    indexes: Sequence[int]


class TokenSampler:
    def __init__(self, network: Network, token_budget: int, slack: int) -> None:
        self._network, self._budget, self._slack = network, token_budget, slack
        self._rows = min(token_budget, _ROWS.get(network.device.type, _ROWS["cpu"]))
        is_small = network.model.num_parameters() <= _SMALL_MODEL_PARAMETERS
        if is_small and network.device.type == "cpu":
            self._rows = min(self._rows, _SMALL_MODEL_ROWS)
        config = network.model.config.get_text_config()
        sizes = "num_hidden_layers", "hidden_size", "num_attention_heads"
        layers, width, heads = (getattr(config, size, 0) for size in sizes)
        self._score_bytes = 16 * heads  # a layer's attention weights for a key, and their copies
        self._token_bytes = 8 * layers * width  # a guess, until the probe has seen the keys
        self._buffers = Buffers()
        self.reach = self._shared_reach()

    def sample(self, draws: Sequence[Draw]) -> Iterator[FinishedSample]:
        kinds = defaultdict(list)
        for draw in draws:
            if not draw.max_tokens:
                yield from ((draw, index, []) for index in draw.indexes)
            elif len(draw.indexes):
                kinds[draw.decoding, draw.stops, self._can_share(draw)].append(draw)
        for kind in kinds.values():
            kind.sort(key=lambda draw: (draw.max_tokens, len(draw.prompt)))
            waiting = [_DrawPart(draw, draw.indexes) for draw in kind]
            while waiting:
                yield from self._next_cohort(waiting)
        self._buffers = Buffers()  # frees the memory for whatever runs next

    def _can_share(self, draw: Draw) -> bool:
        return len(draw.prompt) + draw.max_tokens <= self.reach

    def _next_cohort(self, waiting: list[_DrawPart]) -> Iterator[FinishedSample]:
        """If memory runs out, the unfinished samples wait again, for a cohort of half the size."""
        cohort, done = self._take(waiting), set()
        try:
            for draw, index, tokens in self._run(cohort):
                done.add((draw, index))
                yield draw, index, tokens
            return
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            size = sum(len(part.indexes) for part in cohort)
            if size == 1:
                raise MiaforgeError(
                    f"{self._network.name} ran out of memory on one sample after "
                    f"{len(cohort[0].draw.prompt)} tokens; lower --max-tokens"
                ) from error
        self._buffers = Buffers()
        release_memory()  # outside the handler, whose traceback holds the tensors
        self._rows, self._budget = size // 2, max(1, self._budget // 2)
        for draw, indexes in reversed(cohort):
            if rest := [index for index in indexes if (draw, index) not in done]:
                waiting.append(_DrawPart(draw, rest))

    def _take(self, waiting: list[_DrawPart]) -> list[_DrawPart]:
        """As many of the longest samples as fit. A draw is split only if it does not fit alone."""
        device, first = self._network.device, waiting[-1].draw
        release_memory()
        room = room_on(device) * 3 // 4 if device.type == "cuda" else _CPU_BYTES
        is_shared = self._can_share(first)
        own_tokens = first.max_tokens + (0 if is_shared else len(first.prompt))
        row_bytes = own_tokens * self._token_bytes + 4 * self._network.vocabulary_size
        most = self._rows
        if not (is_shared or self._can_cache):
            most = min(most, self._budget // own_tokens)
        cohort: list[_DrawPart] = []
        rows = longest = 0
        while waiting and (is_shared or not cohort):
            draw, indexes = waiting[-1]
            longest = max(longest, len(draw.prompt))
            free = room - (len(cohort) + 1) * longest * self._token_bytes
            fitting = max(1, min(most, free // (row_bytes + longest * self._score_bytes))) - rows
            if len(indexes) > fitting:
                if not cohort:
                    cohort.append(_DrawPart(draw, indexes[:fitting]))
                    waiting[-1] = _DrawPart(draw, indexes[fitting:])
                break
            cohort.append(waiting.pop())
            rows += len(indexes)
        return cohort

    @torch.inference_mode()
    def _run(self, cohort: list[_DrawPart]) -> Iterator[FinishedSample]:
        wanted = [(draw, index) for draw, indexes in cohort for index in indexes]
        seeds = np.array([draw.seed + index for draw, index in wanted], np.int64)
        limits = np.array([draw.max_tokens for draw, _ in wanted])
        first = cohort[0].draw
        self._buffers.recycle()
        stepper = self._stepper([part.draw for part in cohort], len(wanted))
        pick = Picker(self._network.head, first.decoding, len(wanted), self._buffers)
        drawn = np.empty((len(wanted), first.max_tokens), np.int64)
        samples = np.arange(len(wanted))
        rows = np.repeat(np.arange(len(cohort)), [len(part.indexes) for part in cohort])
        hidden = stepper.start()
        for position in range(first.max_tokens):
            where = torch.from_numpy(np.stack([rows, seeds[samples]])).to(pick.device)
            tokens = pick(hidden, where[0], where[1], position).cpu().numpy()
            if (tokens == NOT_FINITE).any():
                raise NotFiniteError(self._network.name, self._network.dtype)
            drawn[samples, position] = tokens
            stopped = np.isin(tokens, first.stops)
            ended = stopped | (limits[samples] == position + 1)
            for sample, length in zip(samples[ended], position + ~stopped[ended], strict=True):
                yield *wanted[sample], drawn[sample, :length].tolist()
            if ended.all():
                return
            samples = samples[~ended]
            pairs, rows = np.unique((rows << 32 | tokens)[~ended], return_inverse=True)
            hidden = stepper.step(Step(samples, rows, pairs >> 32, pairs & 0xFFFFFFFF))

    def _stepper(self, draws: list[Draw], samples: int) -> Stepper:
        if not self._can_share(draws[0]):
            return OnePrompt(self._network, draws[0].prompt, self._can_cache)
        return self._shared([draw.prompt for draw in draws], samples, draws[0].max_tokens - 1)

    def _shared(self, prompts: list[Ids], samples: int, steps: int) -> SharedPrompts:
        batching = self._budget, self._slack
        return SharedPrompts(self._network, prompts, samples, steps, batching, self._buffers)

    def _shared_reach(self) -> int:
        """The longest sequence on which `SharedPrompts` is right for this model."""
        ids = self._network.check_ids
        prompts = [ids[: max(1, len(ids) - _PROBE_STEPS)], ids[1:3]]
        stepper = self._shared(prompts, 2 * len(prompts), _PROBE_STEPS)
        if not self._agrees(lambda: stepper, prompts):
            return 0
        self._token_bytes = stepper.bytes_per_token
        # What a short probe cannot see: windows that only the model's masks know of, and
        # position frequencies that change with the longest row of a batch.
        config = self._network.model.config.get_text_config()
        keys = "sliding_window", "attention_chunk_size"
        bounds = {getattr(config, key, None) for key in keys} - stepper.windows
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            bounds.add(rope.get("original_max_position_embeddings"))
        return int(min(filter(None, bounds), default=sys.maxsize))

    @cached_property
    def _can_cache(self) -> bool:
        prompt = self._network.check_ids[:-_PROBE_STEPS]
        return self._agrees(lambda: OnePrompt(self._network, prompt, cached=True), [prompt])

    @torch.inference_mode()
    def _agrees(self, make: Callable[[], Stepper], prompts: list[Ids]) -> bool:
        """Whether two samples of each prompt end as in the model's own forward pass."""
        network, samples = self._network, np.arange(2 * len(prompts))
        endings = network.check_ids.take(samples[:, None] + np.arange(_PROBE_STEPS), mode="wrap")
        try:
            stepper = make()
            stepper.start()
            parents = samples // 2
            for tokens in endings.T:
                found, parents = stepper.step(Step(samples, samples, parents, tokens)), samples
            texts = (np.concatenate([prompts[n // 2], endings[n]]) for n in samples)
            ends = [hidden_states(network.model, network.tensor(ids)[None])[:, -1] for ids in texts]
        except Exception:  # unusual architectures fail in ways of their own
            return False
        logits = torch.cat(list(network.head.logits(torch.cat([found, *ends]))), 1)
        ours, expected = logits.log_softmax(1).chunk(2)
        return bool(((ours - expected).abs() * expected.exp()).sum(1).mean() < network.tolerance)
