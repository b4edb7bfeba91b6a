"""Matrix products: nearly all of a model's work, so the kernel is chosen with care."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from miaforge.core.errors import InputError
from miaforge.evaluate.models.placement import AMPERE

Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]  # inputs, weight, bias
_PACKED_BYTES = 512 << 20
_USUAL_ROWS = 1024
_ONEDNN_MARGIN = 1.15  # so that timing noise does not change the kernel between runs


def onednn_product(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return output


def torch_product(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return nn.functional.linear(inputs, weight, bias)


class PackedProduct:
    """oneDNN's product for a model whose weights stay as they are.

    oneDNN copies the weight into a layout of its own on every call. This keeps those copies, as
    far as `_PACKED_BYTES` go.
    """

    __name__ = onednn_product.__name__

    def __init__(self, model: nn.Module) -> None:
        stored = (parameter for parameter in model.parameters() if not parameter.is_meta)
        self._storages = {parameter.untyped_storage().data_ptr() for parameter in stored}
        self._packed: dict[object, Tensor] = {}
        self._room = _PACKED_BYTES

    def __call__(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        key = weight.data_ptr(), weight.shape, weight.stride()  # it may be a tile or a transpose
        is_weight = weight.untyped_storage().data_ptr() in self._storages
        if key not in self._packed and is_weight and weight.nbytes <= self._room:
            plain = weight.detach().contiguous()
            self._packed[key] = torch.ops.mkldnn._reorder_linear_weight(plain, _USUAL_ROWS)
            self._room -= weight.nbytes
        return onednn_product(inputs, self._packed.get(key, weight), bias)


@cache
def fastest_cpu_product() -> Product:
    """On some processors oneDNN is four times as fast as torch's default, on others slower."""
    if not torch.backends.mkldnn.is_available():
        return torch_product
    inputs, weight = torch.full((512, 512), 0.5), torch.full((1024, 512), 0.5)
    best = {torch_product: float("inf"), onednn_product: float("inf")}
    for _ in range(8):
        for product in best:
            start = time.perf_counter()
            product(inputs, weight, None)
            best[product] = min(best[product], time.perf_counter() - start)
    is_faster = best[onednn_product] * _ONEDNN_MARGIN < best[torch_product]
    return onednn_product if is_faster else torch_product


def is_for_onednn(values: Tensor) -> bool:
    """Whether oneDNN is the fastest way to multiply such values."""
    is_cpu_float32 = values.is_cpu and values.dtype == torch.float32
    return is_cpu_float32 and fastest_cpu_product() is onednn_product


@cache
def has_tensor_cores(device: torch.device) -> bool:
    """Whether the Triton kernels run there, and give the right answer."""
    if device.type != "cuda" or torch.version.hip:
        return False
    if torch.cuda.get_device_capability(device) < AMPERE:
        return False
    try:
        from miaforge.evaluate.backends.local.triton_kernels import self_check

        return self_check(device)
    except Exception:  # Triton is absent on Windows, and needs a C compiler elsewhere
        return False


def choose_product(device: torch.device, dtype: str) -> Product:
    if dtype == "split":
        if not has_tensor_cores(device):
            raise InputError("--dtype split needs Triton and an NVIDIA GPU from Ampere on")
        from miaforge.evaluate.backends.local.triton_kernels import split_product

        return split_product
    return fastest_cpu_product() if (device.type, dtype) == ("cpu", "float32") else torch_product


def matrix_rate(device: torch.device) -> tuple[str, float]:
    """The device and number format in words, and the FLOP/s of their best product."""
    is_gpu = device.type == "cuda"
    dtype, size = ("float16", 8192) if is_gpu else ("float32", 1024)
    product = choose_product(device, dtype)
    matrix = torch.randn(size, size, device=device, dtype=getattr(torch, dtype))
    seconds = []
    for _ in range(8):
        start = time.perf_counter()
        product(matrix, matrix, None)[0, 0].item()  # which waits for a GPU
        seconds.append(time.perf_counter() - start)
    name = torch.cuda.get_device_name(device) if is_gpu else "CPU"
    return f"{name} in {dtype}", 2 * size**3 / min(seconds)


def linear_layers(model: nn.Module) -> list[Any]:
    # Subclasses, such as quantised layers, compute something else.
    layers: list[Any] = [m for m in model.modules() if type(m) in (nn.Linear, Conv1D)]
    return [layer for layer in layers if not layer.weight.is_meta]


def weight_of(layer: Any) -> Tensor:
    """Outputs by inputs. GPT-2's layers store the transpose."""
    weight: Tensor = layer.weight
    return weight.T if isinstance(layer, Conv1D) else weight


class _Differentiable(torch.autograd.Function):
    """Gives a gradient to kernels that have none of their own."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, product: Product
    ) -> Tensor:
        ctx.product = product
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        return product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        for_inputs, for_weight, for_bias, _ = ctx.needs_input_grad
        rows = gradient.flatten(0, -2)
        return (
            ctx.product(gradient, weight.T, None) if for_inputs else None,
            ctx.product(rows.T, inputs.flatten(0, -2).T, None) if for_weight else None,
            rows.sum(0) if for_bias else None,
            None,
        )


def _forward(layer: Any, product: Product, inputs: Tensor) -> Tensor:
    operands = inputs.to(layer.weight.device), weight_of(layer), layer.bias
    if not inputs.numel():
        return inputs.new_empty(*inputs.shape[:-1], len(operands[1]))
    if torch.is_grad_enabled():
        output: Tensor = _Differentiable.apply(*operands, product)  # type: ignore[no-untyped-call]
        return output
    return product(*operands)


@contextmanager
def using_product(model: nn.Module, product: Product) -> Iterator[None]:
    """Route the linear layers through `product`, and leave the model as it was."""
    layers = [] if product is torch_product else linear_layers(model)
    earlier = [vars(layer).get("forward") for layer in layers]
    for layer in layers:
        layer.forward = partial(_forward, layer, product)
    try:
        yield
    finally:
        for layer, forward in zip(layers, earlier, strict=True):
            del layer.forward
            if forward:
                layer.forward = forward
