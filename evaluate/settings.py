"""Options that decide how a model reads text and computes, checked before any work starts."""

import re
from dataclasses import dataclass

from miaforge.core.errors import InputError, unknown
from miaforge.core.options import at_least

BACKENDS = ("transformers",)
DTYPES = ("auto", "float32", "split", "float16", "bfloat16", "float64")
CHAT_FORMATS = ("auto", "tulu", "plain")


@dataclass(frozen=True)
class Reading:
    """From text to tokens."""

    max_tokens: int | None = None
    force_bos: bool = False
    chat_format: str = "auto"
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        at_least(2, max_tokens=self.max_tokens)
        if self.chat_format not in CHAT_FORMATS:
            raise unknown("chat format", self.chat_format, CHAT_FORMATS)


@dataclass(frozen=True)
class Compute:
    """From tokens to numbers."""

    device: str = "auto"
    dtype: str = "auto"
    batch_tokens: int | None = None
    tensor_parallel: int | None = None  # GPUs that vLLM spreads a model over

    def __post_init__(self) -> None:
        at_least(1, batch_tokens=self.batch_tokens, tensor_parallel=self.tensor_parallel)
        if self.dtype not in DTYPES:
            raise unknown("dtype", self.dtype, DTYPES)
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise InputError(f"--device is auto, cpu, cuda or cuda:N, not {self.device!r}")
