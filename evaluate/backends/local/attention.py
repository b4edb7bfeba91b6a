"""Attention that loses fewer bits in float32.

Pythia's keys share a component so large that rounding in the dot products moves a token's
log-probability by 0.004, differently for each batch shape. Softmax ignores a shift of all keys,
so subtracting the first one changes nothing else, and the error falls to a seventh.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_NAME = "centred"


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any
) -> Any:
    key = key - key[:, :, :1].detach()
    groups = query.shape[1] // key.shape[1]
    if key.is_cuda and groups > 1:
        # For grouped heads in float32, CUDA would hold every attention weight in memory.
        key, value = repeat_kv(key, groups), repeat_kv(value, groups)
        module = SimpleNamespace(is_causal=getattr(module, "is_causal", True))
    return sdpa_attention_forward(module, query, key, value, *rest, **options)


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
