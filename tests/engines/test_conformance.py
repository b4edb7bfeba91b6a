"""One suite for every backend, on one real chat model. `make test-vllm` adds vLLM's two."""

from importlib.util import find_spec

import pandas as pd
import pytest
import torch
from llama_server import MODEL, serve
from tiny import by_attack, write_rows
from vllm_server import serve_vllm

import miaforge
from bench.baseline import Plain

TEXTS = [
    "A B C D E F G H I J K L",
    "Purple ferrets audited my lukewarm spoon while Geoffrey hummed",
]
CHAT = [
    {"prompt": "What is the capital of France?", "response": "The capital of France is Paris."},
    {"prompt": "Name a colour.", "response": "Seven herrings"},
]
needs_vllm = pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM (make test-vllm)")
BACKENDS = ["transformers", "llama-server"]
BACKENDS += [pytest.param(name, marks=needs_vllm) for name in ("vllm", "vllm-server")]


@pytest.fixture(scope="module")
def plain():
    return Plain(MODEL)


@pytest.fixture(scope="module", params=BACKENDS)
def backend(request):
    if request.param == "vllm-server":
        with serve_vllm(MODEL) as url:
            yield {"base_url": url}
    elif request.param == "llama-server":
        yield {"base_url": request.getfixturevalue("llama_server").url, "concurrency": 2}
    else:
        yield {"backend": request.param, "max_tokens": 256}


def saved(run):
    return pd.read_parquet(run.path / "generations.parquet").sort_values(["temperature", "id"])


def greedy(plain, prompt, suffix, is_turn):
    if is_turn:
        turn = [{"role": "user", "content": prompt}]
        prompt = plain.tokenizer.apply_chat_template(
            turn, add_generation_prompt=True, tokenize=False
        )
    ids = torch.tensor([plain.tokenizer.encode(prompt)])
    most = len(plain.tokenizer.encode(suffix))
    written = plain.model.generate(ids, do_sample=False, max_new_tokens=most)[0, ids.shape[1] :]
    return plain.tokenizer.decode(written, skip_special_tokens=True).strip()


def test_greedy_text_is_that_of_transformers_for_base_and_chat_prompts(backend, plain, score):
    attack = "coverage[temperature=0]"
    base = score(TEXTS, MODEL, attack, prompt_style="base", **backend)
    chat = score(CHAT, MODEL, attack, **backend)
    for run, is_turn in [(base, False), (chat, True)]:
        for row in saved(run).itertuples():
            suffix = row.suffix if is_turn else f" {row.suffix}"
            assert list(row.generations) == [greedy(plain, row.prompt, suffix, is_turn)]
        known, unknown = run.scores.sort_values("id")["score"]
        assert known > 0.8 and unknown == 0


def test_samples_vary_obey_their_settings_and_extend(backend, plain, score, tmp_path):
    options = {"prompt_style": "base", "cache_dir": tmp_path, **backend}
    first = saved(score(TEXTS, MODEL, "coverage", samples=2, **options))
    attacks = "coverage,samia[top_k=1,samples=2],cdd[top_p=0.001,samples=2,tokens=3]"
    run = score(TEXTS, MODEL, attacks, samples=6, **options)
    rows = saved(run)
    pools = rows.query("top_p == 0.95")["generations"].map(list).tolist()
    assert [own[:2] for own in pools] == first["generations"].map(list).tolist()
    assert [len(own) for own in pools] == [6, 6] and len(set(pools[1])) > 4
    assert max(len(text.split()) for text in pools[0]) <= 6
    for row in rows.query("top_k == 1").itertuples():
        assert list(row.generations) == [greedy(plain, row.prompt, f" {row.suffix}", False)] * 2
    assert by_attack(run)["cdd[samples=2,tokens=3,top_p=0.001]"] == [1, 1]


def test_an_attack_is_exact_or_refused(backend, plain, score, tmp_path, request):
    name = request.node.callspec.id
    if name != "transformers":
        for attack in ("min_k_pp", "gap_k", "gradient"):
            with pytest.raises(miaforge.InputError, match=f"attack {attack} needs"):
                score(TEXTS, MODEL, attack, **backend)
    if name == "llama-server":
        with pytest.raises(miaforge.InputError, match="does not echo"):
            score(TEXTS, MODEL, "loss", **backend)
        return
    shots = write_rows(tmp_path / "shots.jsonl", ["A shot. "], labelled=False)
    found = by_attack(score(TEXTS, MODEL, "loss,zlib,min_k,recall", shots=shots, **backend))
    worst = 0
    for place, text in enumerate(TEXTS):
        expected = {**plain.single_pass(text), "recall": plain.recall(text, ["A shot. "])}
        worst = max(worst, *(abs(own[place] / expected[key] - 1) for key, own in found.items()))
    print(f"\n{name}: scores are within {worst:.1e} of plain transformers'")
    assert worst < 1e-3


def test_a_real_server_checks_the_key(score, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "right")
    with serve("--api-key", "right") as server:
        options = {"base_url": server.url, "samples": 1, "prompt_style": "base"}
        with pytest.raises(miaforge.InputError, match=r"401.*--api-key-env"):
            score(TEXTS, MODEL, "coverage", **options)
        run = score(TEXTS, MODEL, "coverage", api_key_env="OPENAI_API_KEY", **options)
    assert run.info["models"][0]["usage"]["requests"] == 2
