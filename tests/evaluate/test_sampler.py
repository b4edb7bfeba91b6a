"""The transformers sampler, against `generate` and against distributions found by sorting."""

from contextlib import closing, contextmanager

import numpy as np
import pytest
import torch
from tiny import ARCHITECTURES, VOCABULARY
from transformers import AutoModelForCausalLM

from miaforge.evaluate.backends.base import Draw
from miaforge.evaluate.backends.local.backend import TransformersBackend
from miaforge.evaluate.checkpoints import resolve
from miaforge.evaluate.encoding import Encoder
from miaforge.evaluate.requests import Decoding
from miaforge.evaluate.settings import Compute, Reading

GREEDY, NUCLEUS = Decoding(temperature=0), Decoding(top_p=0.9)


@contextmanager
def opened(folder, **compute):
    checkpoint = resolve(folder)
    encoder = Encoder(checkpoint, Reading())
    with closing(TransformersBackend(checkpoint, Compute("cpu", **compute), encoder, False)) as one:
        yield one


def prompt(length, seed=0):
    return np.random.default_rng([length, seed]).integers(2, VOCABULARY, length, dtype=np.int32)


def collect(backend, draws):
    """Samples by the draw's place and their index, checked to come once each."""
    found = [((draws.index(draw), index), ids) for draw, index, ids in backend.sample(draws)]
    wanted = [(place, index) for place, draw in enumerate(draws) for index in draw.indexes]
    assert sorted(key for key, _ in found) == wanted
    return dict(found)


def generated(model, ids, count):
    inputs = torch.tensor(ids, dtype=torch.long)[None]
    options = {"do_sample": False, "max_new_tokens": count, "eos_token_id": None}
    output = model.generate(inputs, attention_mask=torch.ones_like(inputs), **options)
    return output[0, len(ids) :].tolist()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_equals_generate(tiny_model, architecture):
    folder = tiny_model(architecture)
    sizes = [(1, 20), (9, 22), (30, 6), (17, 1)]  # prompts and samples outgrow the windows
    draws = [Draw(prompt(length), count, GREEDY, 0, range(2), ()) for length, count in sizes]
    with opened(folder) as backend:
        found = collect(backend, draws)
        assert (backend._sampler.reach > 512) == (architecture != "mamba")
        assert backend._sampler._can_cache
    model = AutoModelForCausalLM.from_pretrained(folder)
    for place, draw in enumerate(draws):
        assert found[place, 0] == found[place, 1] == generated(model, draw.prompt, draw.max_tokens)
