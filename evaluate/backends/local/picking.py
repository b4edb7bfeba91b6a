"""From last hidden states to next tokens, with no sorting and no state in the random numbers.

A token is drawn by two races of exponential clocks: among blocks of the vocabulary, then within
the winning block. Rounding changes a race only when it is nearly tied, whereas it shifts every
boundary of a cumulative sum, so a sample rarely changes with its batch.

For top-p, a token stands if the likelier tokens hold less than p. Otherwise the whole nucleus is
among those, and the draw is repeated on them alone: 1 + ln(1/p) rounds on average at most.
"""

import math
from itertools import count

import torch
from torch import Tensor

from miaforge.evaluate.backends.local.allocator import Buffers
from miaforge.evaluate.backends.local.head import Head
from miaforge.evaluate.values import Decoding

NOT_FINITE = -1  # in place of a token
_BLOCK = 256
_LOGITS_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 27}  # on the CPU, passes then stay in cache
# SplitMix64's constants, as signed numbers.
_GAMMA, _FIRST, _SECOND = (
    value - (1 << 64) for value in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


class Picker:
    """Holds one buffer of rows x vocabulary for all steps."""

    def __init__(self, head: Head, decoding: Decoding, rows: int, buffers: Buffers) -> None:
        self._head, self._decoding = head, decoding
        self.device, self._size = head.device, len(head.layer.weight)
        width = -(-self._size // _BLOCK) * _BLOCK
        self._weights = buffers.take((rows, width), torch.float32, self.device)
        logits = _LOGITS_AT_ONCE.get(self.device.type, _LOGITS_AT_ONCE["cpu"])
        self._chunk = max(1, logits // width)

    def __call__(self, hidden: Tensor, rows: Tensor, seeds: Tensor, step: int) -> Tensor:
        """A token for each seed, from the distribution of its row of `hidden`."""
        logits = self._weights[: len(hidden)]
        self._head.fill(logits, hidden)
        if not self._decoding.temperature:
            top, tokens = logits.max(1)
            return tokens.where(top.isfinite(), NOT_FINITE)[rows]
        masses = torch.cat([self._weigh(some) for some in logits.split(self._chunk)])[rows]
        totals = masses.sum(1)
        tokens = self._draw(rows, masses, totals * self._decoding.top_p, _mix(seeds), step)
        return tokens.where(totals.isfinite(), NOT_FINITE)

    def _weigh(self, logits: Tensor) -> Tensor:
        """Turn logits into unnormalised probabilities in place, and return each block's sum."""
        temperature, _, top_k = self._decoding
        if 0 < top_k < self._size:
            lowest = logits.topk(top_k, sorted=False).values.amin(1, keepdim=True)
            logits.masked_fill_(logits < lowest, -math.inf)
        scale = min(math.log2(math.e) / temperature, torch.finfo(torch.float32).max)
        return _block_sums(logits.sub_(logits.amax(1, keepdim=True)).mul_(scale).exp2_())

    def _draw(
        self, rows: Tensor, masses: Tensor, limits: Tensor, keys: Tensor, step: int
    ) -> Tensor:
        blocks = self._weights.unflatten(1, (-1, _BLOCK))
        tokens, waiting = torch.empty_like(rows), torch.arange(len(rows), device=self.device)
        floors = torch.zeros_like(limits)[:, None]
        for attempt in count():
            clocks = _clocks(keys, (step << 32) + (attempt << 16), blocks.shape[1] + _BLOCK)
            block = (masses / clocks[:, _BLOCK:]).argmax(1)
            inside = blocks[rows, block]
            offset = (inside * (inside > floors) / clocks[:, :_BLOCK]).argmax(1)
            tokens[waiting] = block * _BLOCK + offset
            if self._decoding.top_p >= 1:
                break
            floors = inside.gather(1, offset[:, None])
            # A block whose sum is under this token's probability holds no likelier token.
            bounds = (masses * (masses >= floors)).sum(1) - floors[:, 0]
            waiting, rows, floors, limits, keys = _where(
                bounds >= limits, waiting, rows, floors, limits, keys
            )
            masses = self._masses_above(rows, floors)
            likelier = masses.sum(1)
            waiting, rows, floors, limits, keys, masses = _where(
                (likelier >= limits) & (likelier > 0), waiting, rows, floors, limits, keys, masses
            )
            if not len(waiting):
                break
        return tokens

    def _masses_above(self, rows: Tensor, floors: Tensor) -> Tensor:
        sums = []
        for some, floor in zip(rows.split(self._chunk), floors.split(self._chunk), strict=True):
            weights = self._weights.index_select(0, some)
            # A mask of floats, since torch is slow to convert one of booleans.
            above = torch.gt(weights, floor, out=torch.empty_like(weights))
            sums.append(_block_sums(above.mul_(weights)))
        return torch.cat(sums)


def _where(mask: Tensor, *parts: Tensor) -> list[Tensor]:
    """The parts' rows where `mask` holds. A GPU is waited for once."""
    places = mask.nonzero()[:, 0]
    return [part[places] for part in parts]


def _block_sums(weights: Tensor) -> Tensor:
    return torch.unflatten(weights, 1, (-1, _BLOCK)).sum(2)


def _clocks(keys: Tensor, first: int, size: int) -> Tensor:
    """Exponential variates, each a function of its row's key and of its own number alone."""
    numbers = torch.arange(first, first + size, device=keys.device)
    bits = _shifted(_mix(keys[:, None] + numbers * _GAMMA), 41)
    return bits.float().add_(0.5).mul_(2.0**-23).log_().neg_()


def _mix(state: Tensor) -> Tensor:
    state = _shifted(state, 30).bitwise_xor_(state).mul_(_FIRST)
    state = _shifted(state, 27).bitwise_xor_(state).mul_(_SECOND)
    return _shifted(state, 31).bitwise_xor_(state)


def _shifted(state: Tensor, bits: int) -> Tensor:
    """A logical right shift, which torch lacks for signed integers."""
    return (state >> bits).bitwise_and_((1 << 64 - bits) - 1)
