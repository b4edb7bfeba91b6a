"""Attention that loses fewer bits in float32.

Pythia's keys share a component so large that rounding in the dot products moves a token's
log-probability by 0.004, differently for each batch shape. Softmax ignores a shift of all keys,
so subtracting the first one changes nothing else, and the error falls to a seventh.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from miaforge.evaluate.backends.local.long_attention import attend_by_head, suits_onednn

_NAME = "centred"


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> Any:
    key = key - key[:, :, :1].detach()
    if suits_onednn(query, key) and _is_usual(module, attention_mask, options):
        scaling = options.get("scaling") or query.shape[3] ** -0.5
        visible = None if attention_mask is None else attention_mask[0, 0]
        return attend_by_head(query * scaling, key, value, visible), None
    groups = query.shape[1] // key.shape[1]
    if key.is_cuda and groups > 1:
        # For grouped heads in float32, CUDA would hold every attention weight in memory.
        key, value = repeat_kv(key, groups), repeat_kv(value, groups)
        module = SimpleNamespace(is_causal=getattr(module, "is_causal", True))
    return sdpa_attention_forward(module, query, key, value, attention_mask, **options)


def _is_usual(module: Any, mask: Tensor | None, options: dict[str, Any]) -> bool:
    """Whether this is plain causal attention, under one mask for all texts and heads."""
    if options.get("dropout") or options.get("position_bias") is not None:
        return False
    if mask is None:
        is_causal = options.get("is_causal")
        return bool(getattr(module, "is_causal", True) if is_causal is None else is_causal)
    return mask.dtype == torch.bool and mask.equal(mask[:1, :1].expand_as(mask))


AttentionInterface.register(_NAME, _attend)
AttentionMaskInterface.register(_NAME, sdpa_mask)


def centred_keys(model: Any) -> AbstractContextManager[None]:
    # Only models that dispatch through transformers' interface can be given another function.
    applies = model.config._attn_implementation == "sdpa" and model.is_backend_compatible()
    return attending_with(model, _NAME) if applies else nullcontext()


@contextmanager
def attending_with(model: Any, name: str) -> Iterator[None]:
    earlier, model.config._attn_implementation = model.config._attn_implementation, name
    try:
        yield
    finally:
        model.config._attn_implementation = earlier
