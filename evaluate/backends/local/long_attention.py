"""Attention over long texts on the CPU, with its two products run by oneDNN.

torch's own kernel uses its default matrix library, also where oneDNN is several times as fast.
"""

import math

import torch
from torch import Tensor

from miaforge.evaluate.backends.local.products import is_for_onednn, onednn_product

# On smaller matrices, the calls for each head cost more than they save.
_LEAST_KEYS, _LEAST_QUERIES = 512, 64
_BLOCK = 256  # queries whose scores are held at once


def suits_onednn(query: Tensor, key: Tensor) -> bool:
    is_long = key.shape[2] >= _LEAST_KEYS and query.shape[2] >= _LEAST_QUERIES
    return is_long and not torch.is_grad_enabled() and is_for_onednn(query)


def attend_by_head(query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None) -> Tensor:
    """Texts by heads by positions by width go in, and texts by positions by heads come out.

    The query is scaled. `visible` is queries by keys, and without it attention is causal.
    """
    texts, heads, length, _ = query.shape
    group = heads // key.shape[1]
    query, key, value = query.contiguous(), key.contiguous(), value.contiguous()
    output = query.new_empty(texts, length, heads, value.shape[3])
    for first in range(0, length, _BLOCK):
        block = slice(first, min(first + _BLOCK, length))
        if visible is None:
            seen = torch.arange(block.stop) <= torch.arange(first, block.stop)[:, None]
        else:
            seen = visible[block]
        keys, masked, mask = _extent(seen)
        for text in range(texts):
            for head in range(heads):
                scores = onednn_product(
                    query[text, head, block], key[text, head // group, keys], None
                )
                scores[:, masked] += mask
                weights = torch.softmax(scores, 1, out=scores)
                values = value[text, head // group, keys]
                output[text, block, head] = onednn_product(weights, values.T, None)
    return output


def _extent(seen: Tensor) -> tuple[slice, slice, Tensor]:
    """The keys that some query sees, the part of them that needs a mask, and that mask."""
    keys = _span(seen.any(0))
    masked = _span(~seen[:, keys].all(0))
    return keys, masked, torch.where(seen[:, keys][:, masked], 0, -math.inf)


def _span(flags: Tensor) -> slice:
    places = flags.nonzero()[:, 0].tolist()
    return slice(places[0], places[-1] + 1) if places else slice(0, 0)
