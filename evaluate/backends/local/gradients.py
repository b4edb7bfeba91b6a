"""Each text's gradient norm, from one backward pass over a whole batch.

A linear layer's gradient for one text is G'X, for inputs X and output gradients G. Its squared
norm is the sum of (GG') * (XX'), so no gradient is ever formed. Architectures on which this
disagrees with autograd, offloaded models and norms other than 2 take a backward pass for each text.

The batched pass also gives the tokens' predictions, which then need no pass of their own.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from miaforge.evaluate.backends.local.backward import mean_gradient_norm
from miaforge.evaluate.backends.local.head import hidden_states
from miaforge.evaluate.backends.local.network import Network
from miaforge.evaluate.backends.local.offloading import is_offloaded
from miaforge.evaluate.backends.local.products import (
    is_for_onednn,
    linear_layers,
    onednn_product,
)
from miaforge.evaluate.models.passes import Pass

_LOGITS_IN_A_BATCH = {"cpu": 1 << 26, "cuda": 1 << 30}
Batch = Sequence[Pass]


class GradientNorms:
    def __init__(self, network: Network, p: float) -> None:
        self._network, self._p = network, p
        is_whole = not any(map(is_offloaded, network.model.modules()))
        may_batch = p == 2 and is_whole and not network.head.own_forward
        self.is_batched = may_batch and self._agrees_with_autograd()
        logits = _LOGITS_IN_A_BATCH.get(network.device.type, 0) * self.is_batched
        self.token_limit = max(1, logits // network.vocabulary_size)

    def __call__(self, batch: Batch) -> Tensor:
        """Four columns: a row for each text's norm, then if batched the texts' predictions."""
        if not self.is_batched:
            plain = [mean_gradient_norm(self._network, sequence, self._p) for sequence in batch]
            return torch.stack(plain)[:, None].expand(-1, 4)
        gradient = _BatchGradient(self._network, batch)
        norms = gradient.mean_norms()[:, None].expand(-1, 4)
        return torch.cat([norms, gradient.predictions.to(norms.device)])

    def _agrees_with_autograd(self) -> bool:
        ids = self._network.check_ids.copy()
        ids[-2] = ids[1]  # a repeated token, whose embedding gradients add up
        batch = [Pass(ids, 1, []), Pass(ids[3:], 2, [])]
        try:
            found = _BatchGradient(self._network, batch).mean_norms()[1]
        except Exception:  # layers of other kinds fail in ways of their own
            return False
        expected = mean_gradient_norm(self._network, batch[1], self._p)
        return bool(torch.isclose(found, expected, rtol=1e-3))


class _BatchGradient:
    """Every tensor here has the batch as its first dimension."""

    def __init__(self, network: Network, batch: Batch) -> None:
        self._network = network
        self._ids, positions, targets = network.arrange(batch)
        self._positions = positions
        self._targets = torch.zeros_like(self._ids).put_(positions, targets)
        wanted = torch.zeros_like(self._ids).put_(positions, torch.ones_like(targets))
        self._weights = wanted / wanted.sum(1, keepdim=True)  # of each position in its text's loss
        self._linear = set(linear_layers(network.model))
        self._squares: dict[int, Tensor] = {}  # by id of parameter
        self._tied_terms: tuple[Tensor, Tensor] | None = None

    def mean_norms(self) -> Tensor:
        model, head = self._network.model, self._network.head.layer
        with ExitStack() as hooks, torch.enable_grad():
            for module in model.modules():
                if module is not head and next(module.parameters(recurse=False), None) is not None:
                    hooks.enter_context(module.register_forward_hook(self._watch))
            hidden = hidden_states(model, self._ids)
        with torch.no_grad():
            hidden.backward(self._through_head(hidden.detach()).to(hidden.device))
        squares = [self._squares[id(parameter)] for parameter in model.parameters()]
        gathered = [square.to(self._ids.device) for square in squares]
        return torch.stack(gathered).clamp_min(0).sqrt().mean(0).float()

    def _watch(self, module: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if not output.requires_grad:
            # An embedding. One of positions is shared by the rows, and each needs its own gradient.
            output = output.expand(len(self._ids), -1, -1).detach().requires_grad_().clone()
        output.register_hook(partial(self._measure, module, inputs[0].detach()))
        return output

    def _measure(self, module: Any, inputs: Tensor, gradient: Tensor) -> None:
        rows, inputs = len(self._ids), inputs.to(gradient.device)
        gradients = gradient.reshape(rows, -1, gradient.shape[-1])
        if getattr(module, "bias", None) is not None:
            self._squares[id(module.bias)] = gradients.sum(1).square().sum(1)
        if module in self._linear:
            square = _product_square(inputs.reshape(rows, -1, inputs.shape[-1]), gradients)
        elif isinstance(module, nn.Embedding):
            gradients = gradients * getattr(module, "embed_scale", 1)  # as Gemma's multiplies
            square = self._embedding_square(module, inputs.expand(rows, -1), gradients)
        elif module.weight.ndim == 1:
            scaled = _before_scaling(module, inputs).reshape(gradients.shape)
            square = (scaled * gradients).sum(1).square().sum(1)
        else:
            raise TypeError(f"no batched gradient for {type(module).__name__}")
        self._squares[id(module.weight)] = square

    def _embedding_square(self, module: Any, ids: Tensor, gradients: Tensor) -> Tensor:
        if module.padding_idx is not None:
            gradients = gradients * (ids != module.padding_idx)[..., None]
        square = (_gram(gradients) * (ids[:, :, None] == ids[:, None, :])).sum((1, 2))
        if module.weight is self._network.head.layer.weight and self._tied_terms:
            hidden, at_input_ids = self._tied_terms
            cross = (at_input_ids * (hidden @ gradients.mT)).sum((1, 2))
            square += self._squares[id(module.weight)] + 2 * cross
        return square

    def _through_head(self, hidden: Tensor) -> Tensor:
        """Measure the output layer a tile at a time, and return the hidden states' gradient."""
        head, (rows, length, depth) = self._network.head, hidden.shape
        hidden = hidden.to(head.device)  # the layers before it may be on another GPU
        weight, flat = head.layer.weight, hidden.flatten(0, 1)
        ids, targets, weights = (
            t.to(flat.device) for t in (self._ids, self._targets, self._weights)
        )
        predictions, tiles, scales, slopes = head.distributions(flat, targets.flatten())
        self.predictions = predictions[self._positions.to(flat.device)]
        is_tied = weight is self._network.model.get_input_embeddings().weight
        by_gram = length < depth
        gram, at_input_ids = (
            hidden.new_zeros(rows, length, length * used) for used in (by_gram, is_tied)
        )
        square, bias_square = hidden.new_zeros(rows), hidden.new_zeros(rows)
        result, first = torch.zeros_like(flat), 0
        for scale in scales * weights.flatten():
            tile = tiles.pop(0).mul_(scale[:, None])
            width = tile.shape[1]
            place = (targets - first).clamp(0, width - 1)
            tile.scatter_add_(
                1, place.view(-1, 1), (-weights * (place + first == targets)).view(-1, 1)
            )
            if not head.is_plain:
                tile.mul_(slopes.pop(0))
            result += self._network.product(tile, weight[first : first + width].T, None)
            gradients = tile.view(rows, length, width)
            if by_gram:
                gram += _gram(gradients)
            else:
                square += _product_square(hidden, gradients)
            if head.layer.bias is not None:
                bias_square += gradients.sum(1).square().sum(1)
            if is_tied:
                place = (ids - first).clamp(0, width - 1)
                found = gradients.gather(2, place[:, None, :].expand(-1, length, -1))
                at_input_ids.addcmul_(found, (place + first == ids)[:, None, :])
            first += width
        self._squares[id(weight)] = (gram * _gram(hidden)).sum((1, 2)) if by_gram else square
        self._squares[id(head.layer.bias)] = bias_square
        self._tied_terms = hidden, at_input_ids
        return result.view_as(hidden)


def _gram(values: Tensor) -> Tensor:
    """Each text's products of its rows. torch's batched product never uses oneDNN."""
    if is_for_onednn(values):
        return torch.stack([onednn_product(rows, rows, None) for rows in values])
    return values @ values.mT


def _product_square(inputs: Tensor, gradients: Tensor) -> Tensor:
    """The squared norm of G'X, by whichever way costs less."""
    length, fan_in, fan_out = *inputs.shape[1:], gradients.shape[2]
    if length * (fan_in + fan_out) < fan_in * fan_out:
        return (_gram(inputs) * _gram(gradients)).sum((1, 2))
    return torch.stack([(g.T @ x).square().sum() for x, g in zip(inputs, gradients, strict=True)])


def _before_scaling(module: Any, inputs: Tensor) -> Tensor:
    """What a normalisation layer multiplies by its weight, whichever kind it is."""
    zeros = {name: torch.zeros_like(value) for name, value in module.named_parameters()}
    ones = {**zeros, "weight": torch.ones_like(module.weight)}
    difference: Tensor = functional_call(module, ones, inputs) - functional_call(
        module, zeros, inputs
    )
    return difference
