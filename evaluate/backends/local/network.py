"""A loaded model, run on batches of passes."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer

from miaforge.core.errors import InputError
from miaforge.evaluate.backends.local.activations import fused_activations
from miaforge.evaluate.backends.local.allocator import reusing_memory
from miaforge.evaluate.backends.local.attention import centred_keys
from miaforge.evaluate.backends.local.head import Head, hidden_states
from miaforge.evaluate.backends.local.logit_scaling import find_scaling
from miaforge.evaluate.backends.local.offloading import running_device
from miaforge.evaluate.backends.local.products import (
    PackedProduct,
    choose_product,
    onednn_product,
    using_product,
)
from miaforge.evaluate.models.passes import Ids, Pass

_SELF_CHECK_TOKENS = 12
# A model that reads both ways is moved about as much by later tokens as by earlier ones.
_LEAK_SHARE = 0.25


class _TrunkLayer(DynamicLayer):
    """One layer's keys and values of a trunk, lent to every row of a batch and never grown."""

    def __init__(self, source: Any, length: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.keys, self.values = source.keys[:, :, :length], source.values[:, :, :length]
        self.is_initialized = True

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        def after(trunk: Any, new: Tensor) -> Tensor:
            return torch.cat([trunk.expand(len(new), -1, -1, -1), new], dim=2)

        return after(self.keys, key_states), after(self.values, value_states)


class Network:
    """Checks each shortcut against the model's own forward pass before it relies on it.

    `is_frozen` promises that the weights will not change while it is open.
    """

    def __init__(self, model: Any, dtype: str, name: str, is_frozen: bool = False) -> None:
        self.model, self.dtype, self.name = model, dtype, name
        self.device = running_device(model)
        self.product = choose_product(self.device, dtype)
        if is_frozen and self.product is onednn_product:
            self.product = PackedProduct(model)
        self.vocabulary_size = len(model.get_input_embeddings().weight)
        # Later versions of transformers renamed it.
        is_renamed = "cache" in inspect.signature(model.forward).parameters
        self._cache_argument = "cache" if is_renamed else "past_key_values"
        self._undo = ExitStack()
        self._undo.enter_context(using_product(model, self.product))
        self._undo.enter_context(_evaluating(model))
        if self.device.type == "cpu":
            self._undo.enter_context(reusing_memory())
        limit = getattr(model.config, "max_position_embeddings", None) or _SELF_CHECK_TOKENS
        count = min(_SELF_CHECK_TOKENS, limit)
        self.check_ids: Ids = (np.arange(count, dtype=np.int32) * 37 + 100) % self.vocabulary_size
        self.tolerance = 0.05 if dtype.endswith("16") else 0.003  # nats, on average
        try:
            self._require_causal()
            scaling = find_scaling(model, self.tensor(self.check_ids)[None])
            self.head = Head(model, self.product, scaling)
            if not dtype.endswith("16"):
                self._undo.enter_context(fused_activations(model))
                self._centre_keys()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._undo.close()

    @torch.inference_mode()
    def _require_causal(self) -> None:
        ids = self.tensor(self.check_ids)[None]
        half = ids.shape[1] // 2
        logits = self.model(input_ids=ids, use_cache=False).logits

        def effect(changed: slice, watched: slice) -> float:
            # Two calls of one shape round alike, whereas two rows of a batch may not.
            other = ids.clone()
            other[0, changed] = (other[0, changed] + 1) % self.vocabulary_size
            changes = logits - self.model(input_ids=other, use_cache=False).logits
            return float(changes[0, watched].float().nan_to_num(0, 0, 0).abs().mean())

        leak = effect(slice(half, None), slice(half))
        if leak <= self.tolerance:
            return
        # In a mixture of experts, later tokens change the shapes of the products that earlier ones
        # take part in, and so their rounding. In half precision that can exceed the tolerance.
        is_rounded = self.dtype.endswith("16") or getattr(self.model, "is_quantized", False)
        if not is_rounded or leak > _LEAK_SHARE * effect(slice(half), slice(half, None)):
            raise InputError(f"{self.name} is not a causal language model: it reads later tokens")

    def _centre_keys(self) -> None:
        probe = [Pass(self.check_ids, 1, [])]
        expected = self.predict(probe)
        with ExitStack() as trial:
            trial.enter_context(centred_keys(self.model))
            if (self.predict(probe) - expected)[:, :2].abs().mean() < self.tolerance:
                self._undo.push(trial.pop_all())

    @cached_property
    def can_branch(self) -> bool:
        whole = Pass(self.check_ids, 1, [])
        branch = Pass(self.check_ids, 1, [], resume=len(self.check_ids) // 2)
        try:
            trunk = DynamicCache()
            expected = self.predict([whole], keep=trunk)[branch.resume :].repeat(2, 1)
            found = self.predict([branch, branch], trunk=trunk)
        except Exception:  # recurrent and hybrid models fail in ways of their own
            return False
        return bool((found - expected)[:, :2].abs().mean() < self.tolerance)

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.long).to(self.device, non_blocking=True)

    def arrange(self, batch: Sequence[Pass]) -> tuple[Tensor, Tensor, Tensor]:
        """Input ids, the flat positions whose predictions are wanted, and the tokens that follow.

        Padding goes on the right, where causal attention hides it with no mask.
        """
        low = min(sequence.resume for sequence in batch)
        width = max(len(sequence.ids) for sequence in batch) - 1 - low
        ids = np.zeros((len(batch), width + 1), np.int64)
        wanted = np.zeros((len(batch), width), np.bool)
        for row, sequence in enumerate(batch):
            ids[row] = sequence.ids[-1]  # any token will do; a pad token makes transformers warn
            ids[row, : len(sequence.ids) - low] = sequence.ids[low:]
            if sequence.scored is None:
                wanted[
                    row,
                    max(sequence.start - 1, sequence.resume) - low : len(sequence.ids) - 1 - low,
                ] = True
            else:
                wanted[row, sequence.scored - 1] = True
        if ids.max() >= self.vocabulary_size:
            raise InputError(f"{self.name}: its tokenizer has tokens that its weights lack")
        arrays = ids[:, :-1].copy(), np.flatnonzero(wanted), ids[:, 1:][wanted]
        inputs, positions, targets = map(self.tensor, arrays)
        return inputs, positions, targets

    def hidden(
        self,
        batch: Sequence[Pass],
        keep: DynamicCache | None = None,
        trunk: DynamicCache | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Last hidden states of the wanted positions, pass after pass, and their targets."""
        inputs, positions, targets = self.arrange(batch)
        if trunk is not None:
            keep = DynamicCache()
            length = min(sequence.resume for sequence in batch)
            keep.layers = [_TrunkLayer(layer, length) for layer in trunk.layers]
        options = {} if keep is None else {self._cache_argument: keep, "use_cache": True}
        hidden = hidden_states(self.model, inputs, **options).flatten(0, 1)
        return hidden[positions.to(hidden.device)], targets

    @torch.inference_mode()
    def predict(
        self,
        batch: Sequence[Pass],
        keep: DynamicCache | None = None,
        trunk: DynamicCache | None = None,
    ) -> Tensor:
        """`keep` receives the batch's keys and values; `trunk` supplies those it resumes from."""
        return self.head.predictions(*self.hidden(batch, keep, trunk))


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """No dropout and no weight gradients, restored afterwards for a model that is the user's."""
    training = [module for module in model.modules() if module.training]
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    model.eval().requires_grad_(False)
    try:
        yield
    finally:
        for module in training:
            module.training = True
        for parameter in trainable:
            parameter.requires_grad_(True)
