"""What `--dtype auto` means, for every backend, and how a run keeps to one dtype."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from miaforge.evaluate.models.placement import AMPERE, Gpu, ModelLoad, ModelSize, fits

_COARSE_TO_FINE = ("bfloat16", "float16", "split", "float32")
# These overflow float16, and vLLM refuses it for them.
_NO_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4", "plamo2")
# Half precision saves such a model at most 2 GB, and has harmed small models the most.
_ALWAYS_PROBED = 10**9  # parameters


def dtype_choices(
    loads: Sequence[ModelLoad], position: int, gpus: Sequence[Gpu]
) -> tuple[str, ...]:
    """The dtypes that one of the loads may get, fastest first.

    Of several, the first is taken whose scores on a probe agree with those of the last, which is
    float32. The cards count as idle, so that precision never depends on other jobs.
    """
    load = loads[position]
    if load.dtype != "auto":
        return (load.dtype,)
    if not gpus:
        return ("float32",)
    smallest = [
        replace(other, dtype=_unprobed_half(other.size, gpus)) if other.dtype == "auto" else other
        for other in loads
    ]
    exact = [*smallest[:position], replace(load, dtype="float32"), *smallest[position + 1 :]]
    idle = [gpu.when_idle for gpu in gpus]
    can_compare = load.size.parameters <= _ALWAYS_PROBED or fits(exact, idle)
    if load.size.quantised_bytes or not load.size.is_in_transformers or not can_compare:
        return (smallest[position].dtype,)
    choices = []
    # bfloat16 is no faster than float16, and has three bits fewer.
    if load.size.model_type not in _NO_FLOAT16:
        choices.append("float16")
    elif _are_ampere(gpus):
        choices.append("bfloat16")
    if load.engine == "transformers" and _are_ampere(gpus):
        choices.append("split")
    return (*choices, "float32")


def _unprobed_half(size: ModelSize, gpus: Sequence[Gpu]) -> str:
    """The checkpoint's own half precision. Otherwise float16, whose overflows are noticed."""
    if size.model_type in _NO_FLOAT16:
        return "bfloat16" if _are_ampere(gpus) else "float32"
    return "bfloat16" if size.stored_dtype == "bfloat16" and _are_ampere(gpus) else "float16"


def _are_ampere(gpus: Sequence[Gpu]) -> bool:
    return all(gpu.capability >= AMPERE for gpu in gpus)


def is_automatic(dtype: str) -> bool:
    """Whether `auto` can choose it."""
    return dtype in _COARSE_TO_FINE


def finest(dtypes: Iterable[str]) -> str:
    return max(dtypes, key=_COARSE_TO_FINE.index)


def must_be_redone(used: Iterable[str], final: str) -> bool:
    """Whether answers in these dtypes may not stand beside others in `final`.

    `split` is another way to multiply in float32, so those two go together.
    """
    return any(dtype.endswith("16") and dtype != final for dtype in used)
