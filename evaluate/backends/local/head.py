"""From last hidden states to per-token statistics, without ever holding tokens x vocabulary."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from miaforge.evaluate.backends.local.logit_scaling import LogitScaling
from miaforge.evaluate.backends.local.offloading import running_device, with_weights
from miaforge.evaluate.backends.local.products import (
    PackedProduct,
    Product,
    has_tensor_cores,
    torch_product,
)
from miaforge.evaluate.backends.local.tile_sums import sums_of_tile

_CPU_TILE = (1024, 1024)  # rows and vocabulary entries; the tile and a copy stay in cache
_PACKED_TILE = (2048, 2048)  # the fastest where the weight needs no copying
_GPU_TILE = (2048, 16384)
_FUSED_ROWS = 16384
_WHOLE_ROW_LOGITS = {"cpu": 1 << 24, "cuda": 1 << 27}


def hidden_states(model: Any, ids: Tensor, **options: Any) -> Tensor:
    """The last hidden states, caught before the output layer runs on them."""
    return hidden_and_output(model, ids, **options)[0]


def hidden_and_output(model: Any, ids: Tensor, **options: Any) -> tuple[Tensor, Any]:
    captured = []

    def intercept(_: object, inputs: tuple[Tensor, ...]) -> Tensor:
        captured.append(inputs[0])
        return inputs[0][:, :0]

    with model.get_output_embeddings().register_forward_pre_hook(intercept):
        output = model(input_ids=ids, **{"use_cache": False, **options})
    return captured[0], output


class Distributions(NamedTuple):
    """Rows' whole distributions, in tiles of the vocabulary."""

    predictions: Tensor
    tiles: list[Tensor]  # probabilities, once each row is multiplied by its scale
    scales: Tensor  # tiles by rows
    slopes: list[Tensor | float]  # for each tile, the derivative of the logits' scaling


class Head:
    """A model's output layer, and the scaling that follows it.

    Without a known `scaling`, hidden states go through the model's own code for that layer, a few
    rows at a time.
    """

    def __init__(self, model: Any, product: Product, scaling: LogitScaling | None) -> None:
        self._model, self._product = model, product
        self.layer = model.get_output_embeddings()
        self.own_forward, self.adjust = scaling is None, scaling or LogitScaling()
        self.is_plain = scaling == LogitScaling()  # whether the layer's outputs are the logits
        self.device = running_device(self.layer)  # where the logits are

    def predictions(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """Per row: the target's log-probability, and the distribution's mean, variance and top."""
        plain_float32 = self._product is torch_product and self.layer.weight.dtype.itemsize > 2
        fused = self.is_plain and has_tensor_cores(self.device) and not plain_float32
        step = _FUSED_ROWS if fused else self.rows_at_once
        parts = -(-len(hidden) // step)
        pieces = zip(hidden.tensor_split(parts), targets.tensor_split(parts), strict=True)
        sums = self._fused_sums if fused else self._sums
        with self._weights_at_hand():
            return torch.cat([_combine(*sums(rows, wanted)) for rows, wanted in pieces])

    def distributions(self, hidden: Tensor, targets: Tensor) -> Distributions:
        tiles: list[Tensor] = []
        slopes: list[Tensor | float] = []

        def keep(logits: Tensor) -> None:
            slopes.append(self.adjust.slope(logits))
            tiles.append(logits)

        sums, chosen = self._sums(hidden, targets, keep)
        predictions, tops = _combine(sums, chosen), sums[:, 0]
        scales = (tops - tops.amax(0) + predictions[:, 3]).exp()
        return Distributions(predictions, tiles, scales, slopes)

    @property
    def rows_at_once(self) -> int:
        if self.own_forward:
            logits = _WHOLE_ROW_LOGITS.get(self.device.type, _WHOLE_ROW_LOGITS["cpu"])
            return max(1, logits // len(self.layer.weight))
        return self._tile[0]

    @property
    def _tile(self) -> tuple[int, int]:
        if self.device.type == "cuda":
            return _GPU_TILE
        return _PACKED_TILE if isinstance(self._product, PackedProduct) else _CPU_TILE

    def _weights_at_hand(self) -> AbstractContextManager[object]:
        """An offloaded layer's weights come to the GPU once, for all the rows of a batch."""
        return nullcontext() if self.own_forward else with_weights(self.layer)

    def logits(self, hidden: Tensor) -> Iterator[Tensor]:
        """Logits in float32 or better, for consecutive stretches of the vocabulary."""
        dtype = torch.promote_types(hidden.dtype, torch.float32)
        if self.own_forward:
            dummy = torch.zeros(1, 1, dtype=torch.long, device=running_device(self._model))
            with self.layer.register_forward_pre_hook(lambda *_: hidden[None]):
                logits = self._model(input_ids=dummy, use_cache=False).logits[0]
            yield logits.to(dtype).clamp_min(-1e15)  # a forbidden token must not give 0 * inf
            return
        with self._weights_at_hand():
            weight, bias = self.layer.weight, self.layer.bias
        hidden = hidden.to(self.device)
        width = self._tile[1]
        for first in range(0, len(weight), width):
            part = slice(first, first + width)
            tile = self._product(hidden, weight[part], None if bias is None else bias[part])
            yield self.adjust(tile.to(dtype))

    def fill(self, logits: Tensor, hidden: Tensor) -> None:
        """Write whole rows of logits, and minus infinity in any columns that are left."""
        with self._weights_at_hand():
            weight, size = self.layer.weight, self.rows_at_once
            is_bare = self.is_plain and self.layer.bias is None and weight.dtype == logits.dtype
            in_place = is_bare and self._product is torch_product
            for rows, target in zip(hidden.split(size), logits.split(size), strict=True):
                first = 0
                for tile in weight.split(self._tile[1]) if in_place else self.logits(rows):
                    if in_place:  # spares a copy, which is 5% of a small model's output layer
                        width = len(tile)
                        torch.mm(rows.to(tile.device), tile.T, out=target[:, first : first + width])
                    else:
                        width = tile.shape[1]
                        target[:, first : first + width] = tile
                    first += width
                target[:, first:] = -math.inf

    def _sums(
        self, hidden: Tensor, targets: Tensor, keep: Callable[[Tensor], None] | None = None
    ) -> tuple[Tensor, Tensor]:
        """`keep` sees each tile of logits, which then turn into probability masses."""
        sums: list[Tensor] = []
        first = 0
        for logits in self.logits(hidden):
            if not sums:
                targets = targets.to(logits.device)
                chosen = logits.new_zeros(len(logits))
            width = logits.shape[1]
            found = logits.gather(1, (targets - first).clamp(0, width - 1)[:, None])[:, 0]
            chosen = torch.where(targets >= first, found, chosen)
            if keep:
                keep(logits)
            sums.append(sums_of_tile(logits, keeps_masses=keep is not None))
            first += width
        return torch.stack(sums), chosen

    def _fused_sums(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        from miaforge.evaluate.backends.local.triton_kernels import tile_sums

        weight = self.layer.weight
        return tile_sums(
            hidden.to(weight.device), weight, self.layer.bias, targets.to(weight.device)
        )


def _combine(sums: Tensor, chosen: Tensor) -> Tensor:
    """`sums` is tiles by 4 by rows. Gaps to the overall top keep the variance from cancelling."""
    tops, totals, firsts, seconds = sums.unbind(1)
    top = tops.amax(0)
    shifts = tops - top
    scales = shifts.exp()
    total = (scales * totals).sum(0)
    moved = firsts + shifts * totals
    mean = (scales * moved).sum(0) / total
    square = (scales * (seconds + shifts * (firsts + moved))).sum(0) / total
    log_total = total.log()
    columns = [chosen - top - log_total, mean - log_total, square - mean**2, -log_total]
    return torch.stack(columns, 1).float()
