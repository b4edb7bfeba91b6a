"""The CPU's own ways to sum over logits and to attend, against plain float64."""

import math

import numpy as np
import pytest
import torch
from tiny import by_attack, paragraphs, varied_texts, write_rows

from bench.baseline import Plain
from miaforge.evaluate.backends.local import attention, long_attention, products, tile_sums
from miaforge.evaluate.backends.local.allocator import Buffers


@pytest.fixture(params=["compiled loop", "torch"])
def either_way(request, monkeypatch):
    most = math.inf if request.param == "compiled loop" else 0
    monkeypatch.setattr(tile_sums, "_MOST_THREADS_FOR_LOOP", most)


@pytest.mark.parametrize("seed", range(12))
def test_sums_of_a_tile(either_way, seed):
    random = np.random.default_rng(seed)
    shape, spread = random.integers(1, 300, 2), 10 ** random.uniform(-2, 2.5)
    logits = torch.from_numpy(random.normal(1000 * (seed % 2), spread, shape)).float()
    top = logits.double().amax(1)
    gaps = logits.double() - top[:, None]
    expected = torch.stack([top, *((gaps**power * gaps.exp()).sum(1) for power in range(3))])
    for keeps_masses in (False, True):
        tile = logits.clone()
        found = tile_sums.sums_of_tile(tile, keeps_masses)
        torch.testing.assert_close(found.double(), expected, rtol=1e-5, atol=1e-12)
    torch.testing.assert_close(tile.double(), gaps.exp(), rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_logit_that_is_no_number_shows_in_its_row(either_way, value):
    logits = torch.zeros(3, 100)
    logits[1, 70] = value
    assert tile_sums.sums_of_tile(logits).isfinite().all(0).tolist() == [True, False, True]


@pytest.mark.parametrize("architecture", ["gpt_neox", "gpt2", "llama", "mistral", "granite", "opt"])
def test_attention_by_head(architecture, tiny_model, score, tmp_path, monkeypatch):
    """Alone and after shots, with grouped heads, a sliding window and a scaling of its own."""
    calls = []

    def counted(query, key, value, visible):
        calls.append((query.shape[2], key.shape[2]))
        return long_attention.attend_by_head(query, key, value, visible)

    monkeypatch.setattr(attention, "attend_by_head", counted)
    monkeypatch.setattr(products, "fastest_cpu_product", lambda: products.onednn_product)
    for name, size in {"_LEAST_KEYS": 14, "_LEAST_QUERIES": 2, "_BLOCK": 24}.items():
        monkeypatch.setattr(long_attention, name, size)
    model, texts, shots = tiny_model(architecture), varied_texts(), paragraphs()[1:4]
    file = write_rows(tmp_path / "shots.jsonl", shots, labelled=False)
    found = by_attack(score(texts, model, "min_k_pp,recall", shots=file))
    plain = Plain(model, torch.float64)
    expected = [plain.single_pass(text)["min_k_pp"] for text in texts]
    assert found["min_k_pp"] == pytest.approx(expected, rel=1e-4)
    assert found["recall"] == pytest.approx([plain.recall(text, shots) for text in texts], rel=1e-4)
    assert {queries == keys for queries, keys in calls} == {True, False}


def test_buffers_share_no_memory_until_they_are_recycled():
    buffers, cpu = Buffers(), torch.device("cpu")
    first, second = (buffers.take((4, 5), torch.float32, cpu).fill_(value) for value in (1, 2))
    assert first.sum() == 20 and second.sum() == 40
    buffers.recycle()
    assert buffers.take((3, 3), torch.float64, cpu).data_ptr() == first.data_ptr()
    assert buffers.take((50,), torch.float32, cpu).data_ptr() != second.data_ptr()
