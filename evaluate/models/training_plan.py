"""Where a model is fine-tuned, and in which dtype. Like `placement.py`, it loads nothing."""

from collections.abc import Iterator, Sequence

from miaforge.core.errors import InputError
from miaforge.evaluate.models.placement import (
    AMPERE,
    Gpu,
    ModelLoad,
    ModelSize,
    Placement,
    name_bytes,
    name_gpus,
    place,
)
from miaforge.evaluate.models.recipes import Lora, lora_of_rank

_STATE_BYTES = 12  # for each trained parameter: its gradient and AdamW's two averages
_ACTIVATIONS = 16  # values that a backward pass keeps for each token, layer and unit of width
_LORA_WIDTHS = 22  # LoRA on all of a layer's matrices has about rank x this many widths
_SUGGESTED_RANK = 16


def place_training(
    name: str, size: ModelSize, lora: Lora | None, longest_text: int, gpus: Sequence[Gpu]
) -> Placement:
    """On one card, or spread over several. Weights that spill to main memory cannot be trained.

    Args:
        longest_text: Its tokens. Batches shrink to one text when memory is short.

    Raises:
        InputError: If it does not fit. The message says what it needs, and what would fit.
    """
    if size.quantised_bytes is not None:
        raise InputError(f"{name} is quantised, so it cannot be trained; name the original model")

    def placements(lora: Lora | None) -> list[Placement]:
        return [place([load], gpus)[0] for load in _loads(name, size, lora, longest_text, gpus)]

    tried = placements(lora)
    for placement in tried:
        if not placement.spilled:
            return placement
    what = f"LoRA on {name}" if lora else f"all weights of {name}, at 16 bytes a parameter,"
    advice = "use more GPUs, or a lower --max-tokens"
    if not lora and not (lighter := placements(lora_of_rank(_SUGGESTED_RANK))[-1]).spilled:
        advice = (
            f"LoRA would fit in {_needed(lighter)} (--lora-rank {_SUGGESTED_RANK} for plant, "
            f"--set lira.lora_rank={_SUGGESTED_RANK} for shadow models)"
        )
    raise InputError(
        f"training {what} needs {_needed(tried[-1])}, which is {name_bytes(tried[-1].spilled)} "
        f"more than fits on {name_gpus(gpus)}; {advice}"
    )


def _loads(
    name: str, size: ModelSize, lora: Lora | None, tokens: int, gpus: Sequence[Gpu]
) -> Iterator[ModelLoad]:
    """The preferred first. Trained weights stay in float32, or small updates would round away."""
    activations = _ACTIVATIONS * tokens * size.layers * size.width
    if lora is None:
        extra = _STATE_BYTES * size.parameters + 4 * activations
        yield ModelLoad("training", name, size, "float32", extra_bytes=extra)
        return
    added = lora["r"] * _LORA_WIDTHS * size.layers * size.width
    added += len(lora.get("modules_to_save") or ()) * size.largest_layer
    state = (4 + _STATE_BYTES) * added
    yield ModelLoad("training LoRA on", name, size, "float32", extra_bytes=state + 4 * activations)
    if gpus and all(gpu.capability >= AMPERE for gpu in gpus):
        extra = state + 2 * activations
        yield ModelLoad("training LoRA on", name, size, "bfloat16", extra_bytes=extra)


def _needed(placement: Placement) -> str:
    return name_bytes(placement.load.weight_bytes(placement.gpus) + placement.load.extra_bytes)
