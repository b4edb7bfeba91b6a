"""Attention for samples of many prompts at once, which copies no keys or values as they grow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.cache_utils import DynamicCache

from miaforge.evaluate.backends.local.allocator import Buffers
from miaforge.evaluate.backends.local.attention import attending_with
from miaforge.evaluate.backends.local.head import hidden_states
from miaforge.evaluate.backends.local.network import Network
from miaforge.evaluate.backends.local.stepping import Indexes, Step, as_pass
from miaforge.evaluate.models.passes import Ids, batches

_NAME = "shared_prompts"
_FULL_ENOUGH = 0.85  # share of slots in use, below which moving them is cheaper than idle ones


@dataclass
class _Layer:
    """Prompts or slots, by heads, by positions, by width. Never in half precision."""

    centres: Tensor  # each prompt's first key, taken from the others as in attention.py
    prompt_keys: Tensor
    prompt_values: Tensor
    own_keys: Tensor
    own_values: Tensor


class _Layout(NamedTuple):
    """Where a step's rows lie among the slots, and in a grid of prompts by rows of a prompt."""

    prompts: Tensor  # of each row
    positions: Tensor  # of each row's token
    cells: Tensor  # of each row
    slots: Tensor  # one for each row
    slot_rows: Tensor
    cell_rows: Tensor


class SharedPrompts:
    """Keeps each prompt's keys and values once, and gives each sample a slot for its own."""

    def __init__(
        self,
        network: Network,
        prompts: Sequence[Ids],
        samples: int,
        steps: int,
        batching: tuple[int, int],
        buffers: Buffers,
    ) -> None:
        self._network, self._prompts, self._batching = network, prompts, batching
        self._room, self._buffers = (samples, steps), buffers
        self._lengths = np.array([len(prompt) for prompt in prompts])
        self._layers: list[_Layer] = []
        self._owners = np.arange(len(prompts))  # the prompt of each row
        self._tenants = np.arange(samples)  # the sample in each slot
        self._filled = self._calls = 0
        # Like the model's own pass, which drops the soft cap where it runs on torch's kernel.
        self._caps = network.model.config._attn_implementation == "eager"
        self.windows: set[int | None] = set()  # those that the layers asked for

    @property
    def bytes_per_token(self) -> int:
        parts = ((layer.prompt_keys, layer.prompt_values) for layer in self._layers)
        return sum(part[0, :, 0].nbytes for pair in parts for part in pair)

    def start(self) -> Tensor:
        passes = [as_pass(prompt, place) for place, prompt in enumerate(self._prompts)]
        order, states = [], []
        for batch in batches(passes, *self._batching):
            cache: Any = DynamicCache()
            states.append(self._network.hidden(batch, keep=cache)[0])
            places = [sequence.serves[0] for sequence in batch]
            self._layers = self._layers or [self._allocate(layer) for layer in cache.layers]
            for layer, found in zip(self._layers, cache.layers, strict=True):
                keys, values = found.keys.to(layer.centres), found.values.to(layer.centres)
                layer.centres[places] = keys[:, :, 0]
                layer.prompt_keys[places, :, : keys.shape[2]] = keys - keys[:, :, :1]
                layer.prompt_values[places, :, : keys.shape[2]] = values
            order += places
        return torch.cat(states)[np.argsort(order)]

    def _allocate(self, found: Any) -> _Layer:
        dtype = torch.promote_types(found.keys.dtype, torch.float32)

        def stored(part: Tensor, count: int, length: int) -> Tensor:
            # Position-major, so that a step writes one stretch and a short sample touches little.
            shape = length, count, part.shape[1], part.shape[3]
            return self._buffers.take(shape, dtype, part.device).permute(1, 2, 0, 3)

        def for_prompts(part: Tensor) -> Tensor:
            shape = len(self._prompts), part.shape[1], int(self._lengths.max()), part.shape[3]
            return torch.zeros(shape, dtype=dtype, device=part.device)

        parts = found.keys, found.values
        slots, steps = self._room
        return _Layer(
            stored(found.keys, len(self._prompts), 1)[:, :, 0],
            *map(for_prompts, parts),
            *(stored(part, slots | 1, steps) for part in parts),  # odd strides spread over a cache
        )

    def step(self, step: Step) -> Tensor:
        # Idle slots after the last one in use cost nothing, and the shortest samples are there.
        slots = np.searchsorted(self._tenants, step.samples[-1]) + 1
        if len(step.samples) < _FULL_ENOUGH * slots:
            self._drop_finished(step.samples)
        self._owners = self._owners[step.parents]
        self._layout = self._lay_out(step)
        self._masks: dict[tuple[int | None, torch.device], Tensor] = {}
        self._calls = 0
        self._filled += 1
        model, ids = self._network.model, self._network.tensor(step.tokens[:, None])
        with attending_with(model, _NAME):
            positions = self._layout.positions[:, None]
            hidden = hidden_states(model, ids, position_ids=positions, shared_prompts=self)
        if self._calls != len(self._layers):
            raise NotImplementedError("the model has layers that attend in a way of their own")
        return hidden[:, 0]

    def _drop_finished(self, samples: Indexes) -> None:
        kept = self._network.tensor(np.searchsorted(self._tenants, samples))
        for layer in self._layers:
            for part in (layer.own_keys, layer.own_values):
                used = part.movedim(2, 0)[: self._filled]
                used[:, : len(kept)] = used.index_select(1, kept.to(part.device))
        self._tenants = samples

    def _lay_out(self, step: Step) -> _Layout:
        """Idle slots and cells repeat the first row, and their results are never read."""
        owners, rows = self._owners, np.arange(len(self._owners))
        ranks = rows - np.searchsorted(owners, owners)
        grid = np.zeros((owners[-1] + 1, ranks.max() + 1), np.int64)
        grid[owners, ranks] = rows
        used = np.searchsorted(self._tenants, step.samples)
        slots, slot_rows = np.empty_like(rows), np.zeros(used[-1] + 1, np.int64)
        slots[step.rows], slot_rows[used] = used, step.rows
        positions, cells = self._lengths[owners] + self._filled, owners * grid.shape[1] + ranks
        return _Layout(
            *map(self._network.tensor, (owners, positions, cells, slots, slot_rows, grid))
        )

    def _mask(self, window: int | None, device: torch.device) -> Tensor:
        """Added to each row's scores, for the prompt's padding and what has left the window."""
        if (window, device) not in self._masks:
            self.windows.add(window)
            now = self._layout.positions.to(device)[:, None]
            sampled_at = torch.arange(1 - self._filled, 1, device=device) + now
            prompt = torch.arange(self._lengths.max(), device=device).expand(len(now), -1)
            hidden = torch.cat([prompt >= sampled_at[:, :1], sampled_at > now], 1)
            if window:
                hidden |= torch.cat([prompt, sampled_at], 1) <= now - window
            self._masks[window, device] = torch.where(hidden, -math.inf, 0)[:, None, None]
        return self._masks[window, device]

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, cap: float | None, window: int | None
    ) -> Tensor:
        """Each is rows by heads by width, and the query is scaled."""
        layer, filled = self._layers[self._calls], self._filled
        self._calls += 1
        at = _Layout(*(part.to(query.device) for part in self._layout))
        own_keys = layer.own_keys[: len(at.slot_rows), :, :filled]
        own_values = layer.own_values[: len(at.slot_rows), :, :filled]
        own_keys[:, :, -1] = (key - layer.centres[at.prompts]).index_select(0, at.slot_rows)
        own_values[:, :, -1] = value.index_select(0, at.slot_rows)

        def with_own(rows: Tensor, matrices: Tensor) -> Tensor:
            return (rows.index_select(0, at.slot_rows) @ matrices).index_select(0, at.slots)

        def with_prompt(rows: Tensor, matrices: Tensor) -> Tensor:
            size, width = at.cell_rows.shape
            grid = rows.index_select(0, at.cell_rows.flatten()).unflatten(0, (size, width))
            product = grid.transpose(1, 2).flatten(2, 3) @ matrices[:size]
            cells: Tensor = product.unflatten(2, (width, -1)).transpose(1, 2).flatten(0, 1)
            return cells.index_select(0, at.cells)

        query = query.unflatten(1, (key.shape[1], -1))
        parts = with_prompt(query, layer.prompt_keys.mT), with_own(query, own_keys.mT)
        scores = torch.cat(parts, 3)
        if cap and self._caps:
            scores += (query * layer.centres[at.prompts][:, :, None]).sum(3, keepdim=True)
            scores.div_(cap).tanh_().mul_(cap)
        weights = scores.add_(self._mask(window, query.device)).softmax(3)
        output = with_prompt(weights[..., :-filled], layer.prompt_values)
        return output.add_(with_own(weights[..., -filled:], own_values)).flatten(1, 2)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **options: Any
) -> tuple[Tensor, None]:
    dtype = torch.promote_types(query.dtype, torch.float32)
    scaling = options.get("scaling") or query.shape[3] ** -0.5
    queries, keys, values = (part[:, :, 0].to(dtype) for part in (query, key, value))
    cap, window = options.get("softcap"), options.get("sliding_window")
    output = options["shared_prompts"].attend(queries * scaling, keys, values, cap, window)
    return output[:, None].to(query.dtype), None


AttentionInterface.register(_NAME, _attend)
