"""Putting a checkpoint's weights where a plan says."""

from functools import cached_property
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from miaforge.core.console import notify
from miaforge.core.errors import InputError
from miaforge.evaluate.backends.local import hardware
from miaforge.evaluate.backends.local.products import linear_layers
from miaforge.evaluate.backends.local.sizes import measure
from miaforge.evaluate.models.checkpoints import Checkpoint, weight_difference
from miaforge.evaluate.models.placement import (
    Gpu,
    ModelLoad,
    ModelSize,
    Placement,
    name_bytes,
    place,
)
from miaforge.evaluate.models.tokenizing import loading

_ANY_AMOUNT = 1 << 50


class Loader:
    def __init__(self, checkpoint: Checkpoint, device: str, trust_remote_code: bool) -> None:
        self.checkpoint, self._device = checkpoint, device
        self._weights = checkpoint.base or checkpoint
        self._trust = trust_remote_code

    @cached_property
    def size(self) -> ModelSize:
        return measure(self.checkpoint, self._trust)

    def gpus(self) -> list[Gpu]:
        """Those that the model may use, as they are now."""
        return hardware.survey(self._device)

    def place(self, dtype: str) -> Placement:
        """Where this model would go now, if no other is to be loaded beside it."""
        load = ModelLoad("model", self.checkpoint.name, self.size, dtype)
        return place([load], self.gpus())[0]

    def load(self, dtype_name: str, placement: Placement | None = None) -> Any:
        dtype = getattr(torch, "float32" if dtype_name == "split" else dtype_name)
        placement = placement or self.place(dtype_name)
        with loading(self.checkpoint):
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                self._weights.location,
                dtype=dtype,
                trust_remote_code=self._trust,
                output_loading_info=True,
                **self._weights.pinned,
                **device_arguments(placement),
            )
            model, report = loaded
            # transformers fills absent weights with random numbers, and only warns.
            if absent := sorted(report["missing_keys"]):
                raise InputError(
                    f"{self.checkpoint.name} is not a whole language model: "
                    f"{len(absent)} weights are missing, such as {absent[0]}"
                )
            if _is_weight_difference(model):
                raise weight_difference(self.checkpoint.name)
            if self.checkpoint.base:
                model = _merge_adapter(model, self.checkpoint)
        offloaded = sum(parameter.nbytes for parameter in model.parameters() if parameter.is_meta)
        if offloaded and not placement.spilled:
            notify(
                f"{name_bytes(offloaded)} of {self.checkpoint.name} did not fit the GPUs after "
                "all, and stays in main memory, which is far slower."
            )
        if dtype_name == "split":
            narrow_weights(model)
        return model.eval()


def device_arguments(placement: Placement) -> dict[str, Any]:
    """For `from_pretrained`."""
    if placement.weight_limits:
        limits = dict([*placement.weight_limits.items(), ("cpu", _ANY_AMOUNT)])
        return {"device_map": "sequential", "max_memory": limits}
    return {"device_map": {"": hardware.device_of(placement.gpus[0])}} if placement.gpus else {}


def _is_weight_difference(model: Any) -> bool:
    """A LLaMA's last normalisation has weights of about 1, which fine-tuning hardly moves."""
    if model.config.model_type != "llama" or model.model.norm.weight.is_meta:
        return False
    return bool(model.model.norm.weight.abs().mean() < 0.05)


def _merge_adapter(model: Any, adapter: Checkpoint) -> Any:
    try:
        from peft import PeftModel
    except ImportError as error:
        raise InputError(f"{adapter.name} is a PEFT adapter: pip install peft") from error
    adapted: Any = PeftModel.from_pretrained(model, adapter.location, **adapter.pinned)
    return adapted.merge_and_unload()


def narrow_weights(model: Any) -> None:
    """Store each linear weight in half precision, where that loses nothing."""
    for layer in linear_layers(model):
        for dtype in (torch.float16, torch.bfloat16):
            narrow = layer.weight.detach().to(dtype)
            if torch.equal(narrow.float(), layer.weight):
                # A new parameter, because an input embedding that is tied to it stays float32.
                layer.weight = torch.nn.Parameter(narrow, requires_grad=False)
                break
    hardware.release_memory()
