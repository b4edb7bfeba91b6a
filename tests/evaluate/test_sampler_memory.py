"""The sampler holds no more keys and values than it plans for."""

from contextlib import closing

import numpy as np
import torch

from miaforge.evaluate.backends.local.allocator import Buffers
from miaforge.evaluate.backends.local.backend import TransformersBackend
from miaforge.evaluate.backends.local.shared_prompts import SharedPrompts
from miaforge.evaluate.models.checkpoints import resolve
from miaforge.evaluate.options import Compute


def test_the_keys_and_values_of_prompts_are_held_once(tiny_model):
    count, length = 6, 100
    prompts = [np.full(length, 2 + place, np.int32) for place in range(count)]
    backend = TransformersBackend(resolve(tiny_model("gpt_neox")), Compute(device="cpu"))
    buffers = Buffers()
    with closing(backend), torch.inference_mode():
        stepper = SharedPrompts(backend.network, prompts, count, 1, (2048, 40), buffers)
        stepper.start()
    held = {memory.ctypes.data: memory.nbytes for memory in buffers._in_use}
    for layer in stepper._layers:
        for part in (layer.prompt_keys, layer.prompt_values):
            held.setdefault(part.data_ptr(), part.nbytes)
    assert sum(held.values()) / (count * length * stepper.bytes_per_token) < 1.5
