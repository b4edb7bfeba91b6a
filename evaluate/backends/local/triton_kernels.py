"""CUDA kernels that give float32 accuracy at tensor-core speed, and never store logits.

Checkpoints are mostly stored in half precision, so only the activations need more bits. Each is
split into a half-precision value and its remainder, and both products accumulate in float32.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_jit: Any = triton.jit
_BAND = tl.constexpr(8)  # row tiles that run together, so that they share weights in cache


def _kernel(function: Any) -> Any:
    return _jit(function, do_not_specialize=["row_count"])  # or most batches would recompile


@_kernel
def _tile_product(
    inputs: tl.tensor, weight: tl.tensor, bias: tl.tensor,
    row_count: tl.tensor, column_count: tl.tensor, depth: tl.tensor,
    column_stride: tl.tensor, depth_stride: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    row_tiles, column_tiles = tl.cdiv(row_count, ROWS), tl.cdiv(column_count, COLUMNS)
    first = tl.program_id(0) // (_BAND * column_tiles) * _BAND
    inside = tl.program_id(0) % (_BAND * column_tiles)
    height = tl.minimum(row_tiles - first, _BAND)
    column_tile = inside // height
    rows = ((first + inside % height) * ROWS + tl.arange(0, ROWS)).to(tl.int64)
    columns = (column_tile * COLUMNS + tl.arange(0, COLUMNS)).to(tl.int64)
    steps = tl.arange(0, DEPTH)
    left = inputs + (rows % row_count)[:, None] * depth + steps[None, :]
    right = weight + columns[None, :] * column_stride + steps[:, None] * depth_stride
    present = columns < column_count
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for done in range(0, depth, DEPTH):
        x = tl.load(left, steps[None, :] < depth - done, 0.0)
        w = tl.load(right, (steps[:, None] < depth - done) & present[None, :], 0.0)
        if w.dtype == tl.float32:
            total = tl.dot(x, w, total, input_precision="tf32x3")
        elif x.dtype == tl.float32:
            high = x.to(w.dtype)
            total = tl.dot((x - high.to(tl.float32)).to(w.dtype), w, total)
            total = tl.dot(high, w, total)
        else:
            total = tl.dot(x, w, total)
        left += DEPTH
        right += DEPTH * depth_stride
    if bias is not None:
        total += tl.load(bias + columns, present, 0.0).to(tl.float32)[None, :]
    return total, rows, columns, column_tile


@_kernel
def _linear(
    output: tl.tensor, inputs: tl.tensor, weight: tl.tensor, bias: tl.tensor,
    row_count: tl.tensor, column_count: tl.tensor, depth: tl.tensor,
    column_stride: tl.tensor, depth_stride: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    total, rows, columns, _ = _tile_product(
        inputs, weight, bias, row_count, column_count, depth, column_stride, depth_stride,
        ROWS, COLUMNS, DEPTH,
    )  # fmt: skip
    inside = (rows < row_count)[:, None] & (columns < column_count)[None, :]
    tl.store(output + rows[:, None] * column_count + columns[None, :], total, inside)


@_kernel
def _head(
    sums: tl.tensor, chosen: tl.tensor, targets: tl.tensor,
    inputs: tl.tensor, weight: tl.tensor, bias: tl.tensor,
    row_count: tl.tensor, column_count: tl.tensor, depth: tl.tensor,
    column_stride: tl.tensor, depth_stride: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    logits, rows, columns, tile = _tile_product(
        inputs, weight, bias, row_count, column_count, depth, column_stride, depth_stride,
        ROWS, COLUMNS, DEPTH,
    )  # fmt: skip
    real = rows < row_count
    target = tl.load(targets + rows, real, 0).to(tl.int32)
    found = tl.sum(tl.where(columns.to(tl.int32)[None, :] == target[:, None], logits, 0.0), 1)
    tl.store(chosen + rows, found, real & (target // COLUMNS == tile))
    logits = tl.where((columns < column_count)[None, :], logits, -1e15)
    top = tl.max(logits, 1)
    gaps = logits - top[:, None]
    mass = tl.exp(gaps)
    place = sums + tile.to(tl.int64) * 4 * row_count + rows
    tl.store(place, top, real)
    tl.store(place + row_count, tl.sum(mass, 1), real)
    tl.store(place + 2 * row_count, tl.sum(mass * gaps, 1), real)
    tl.store(place + 3 * row_count, tl.sum(mass * gaps * gaps, 1), real)


def _tiling(inputs: Tensor, weight: Tensor) -> dict[str, int]:
    """Hopper has room for large tiles. The others fit 99 KB of shared memory."""
    hopper = torch.cuda.get_device_capability(inputs.device)[0] == 9
    if hopper and weight.dtype != torch.float32:
        return {"ROWS": 128, "COLUMNS": 256, "DEPTH": 64, "num_warps": 8, "num_stages": 3}
    return {"ROWS": 128, "COLUMNS": 64, "DEPTH": 32, "num_warps": 4, "num_stages": 3}


def _launch(
    kernel: Any, outputs: list[Tensor], inputs: Tensor, weight: Tensor, bias: Tensor | None
) -> None:
    tiling = _tiling(inputs, weight)
    tiles = -(-len(inputs) // tiling["ROWS"]) * -(-len(weight) // tiling["COLUMNS"])
    with torch.cuda.device(inputs.device):
        kernel[(tiles,)](
            *outputs,
            inputs.contiguous(),
            weight,
            bias,
            len(inputs),
            *weight.shape,
            *weight.stride(),
            **tiling,
        )


def split_product(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    output = inputs.new_empty(*inputs.shape[:-1], len(weight))
    _launch(_linear, [output], inputs.reshape(-1, inputs.shape[-1]), weight, bias)
    return output


def tile_sums(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """The output layer fused with `sums_of_tile`, for all tiles at once."""
    tiles = -(-len(weight) // _tiling(hidden, weight)["COLUMNS"])
    sums = hidden.new_empty(tiles, 4, len(hidden), dtype=torch.float32)
    chosen = hidden.new_empty(len(hidden), dtype=torch.float32)
    _launch(_head, [sums, chosen, targets], hidden, weight, bias)
    return sums, chosen


def self_check(device: torch.device) -> bool:
    random = torch.Generator().manual_seed(0)
    inputs, weight = (torch.randn(size, 80, generator=random).to(device) for size in (150, 304))
    exact = inputs.double() @ weight.half().double().T
    sums, chosen = tile_sums(inputs, weight.half(), None, torch.arange(150, device=device))
    normaliser = (sums[:, 0] + sums[:, 1].log()).logsumexp(0)
    errors = torch.cat([normaliser - exact.logsumexp(1), chosen - exact.diagonal()])
    return bool(errors.abs().max() < 1e-3)
