"""`evaluate` and studies on several worker processes."""

import json
import os
import threading
from contextlib import closing
from functools import partial

import pandas as pd
import pytest
from made_up_gpus import cards, pretend
from tiny import by_attack, paragraphs, write_rows

import miaforge
from miaforge import Attack, Likelihood, MiaforgeError
from miaforge.core import processes
from miaforge.core.cluster import Workers
from miaforge.evaluate.backends.local.backend import TransformersBackend
from miaforge.evaluate.backends.local.loading import Loader
from miaforge.evaluate.backends.vllm import backend as vllm
from miaforge.evaluate.models.tokenizing import Encoder
from miaforge.evaluate.scoring import cutting, dispatch

TEXTS = paragraphs(12)[::20][:24]


class ProcessId(Attack):
    name = "process"

    def score(self, passage):
        yield Likelihood(passage)
        return os.getpid()


def test_two_workers_give_the_scores_of_one(tiny_model, score, tmp_path, monkeypatch, capsys):
    options = {
        "attacks": ["loss", "min_k_pp", "reference", "recall", "gradient", ProcessId],
        "reference": tiny_model(seed=1),
        "shots": write_rows(tmp_path / "shots.jsonl", paragraphs(6)[1:4], labelled=False),
    }
    alone = score(TEXTS, tiny_model(), **options)
    monkeypatch.setattr(Loader, "load", None)  # this process needs no weights from here on
    options |= {"workers": 2, "cache_dir": tmp_path / "cache"}
    shared = score(TEXTS, tiny_model(), **options)
    assert "2 workers each load this." in capsys.readouterr().err
    found, expected = by_attack(shared), by_attack(alone)
    assert len(set(found.pop("process")) - {os.getpid()}) == 2
    for attack, scores in found.items():
        assert scores == pytest.approx(expected[attack], rel=1e-4, abs=1e-5), attack
    assert shared.info["models"][0]["workers"] == 2
    for facts, from_workers in zip(alone.info["models"], shared.info["models"], strict=True):
        assert facts["tokens"]["scored"] == from_workers["tokens"]["scored"]
        for key in facts.keys() - {"tokens", "seconds", "kernel"}:
            assert facts[key] == from_workers[key], key
    # With every answer in the cache, no worker is started.
    assert set(by_attack(score(TEXTS, tiny_model(), **options))["process"]) == {os.getpid()}


@pytest.fixture
def environments(monkeypatch):
    """Those of the workers that were asked for. This process does their work, last task first."""
    asked = []

    class InThisProcess(Workers):
        def __init__(self, environments):
            asked.extend(environments)

        def run(self, take):
            for task in reversed(list(iter(take, None))):
                yield task, task()

        def close(self):
            pass

    monkeypatch.setattr(processes, "Processes", InThisProcess)
    return asked


def test_each_gpu_gets_a_worker_and_samples_keep_their_order(
    tiny_model, score, environments, monkeypatch
):
    options = {"attacks": "coverage", "samples": 2, "dtype": "float32"}
    alone = score(TEXTS, tiny_model(), **options)
    pretend(monkeypatch, cards(24, 3))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    score(TEXTS[:4], tiny_model(), device="auto", **options)
    assert not environments  # four texts are not worth a worker
    monkeypatch.setattr(dispatch, "_CHARACTERS_FOR_A_WORKER", 100)
    shared = score(TEXTS, tiny_model(), device="auto", **options)
    assert [environment["CUDA_VISIBLE_DEVICES"] for environment in environments] == ["4", "6", "7"]
    samples = (pd.read_parquet(run.path / "generations.parquet") for run in (alone, shared))
    pd.testing.assert_frame_equal(*samples)
    assert shared.info["models"][0]["samples"] == alone.info["models"][0]["samples"]


def test_vllm_samples_in_the_workers_in_the_dtype_of_the_scores(
    tiny_model, score, environments, monkeypatch
):
    engines = []

    def start_engine(checkpoint, compute, limit, trust_remote_code, place):
        placement = place(compute.device)
        engines.append((placement.load.engine, placement.load.dtype))
        return TransformersBackend(checkpoint, compute, placement=placement)

    monkeypatch.setattr(vllm, "version", lambda _: "0.36.0")
    monkeypatch.setattr(vllm, "VllmBackend", start_engine)
    pretend(monkeypatch, cards(24, 2))
    options = {"device": "auto", "samples": 2, "workers": 2, "examples": 0}
    [facts] = score(TEXTS[:6], tiny_model(spread=0.02), "loss,coverage", **options).info["models"]
    assert engines == [("vllm", "float16")]
    assert facts["dtype"] == facts["sampled_by"]["dtype"] == "float16"


def test_sampling_gets_workers_after_scoring_that_needed_none(
    tiny_model, score, environments, monkeypatch
):
    pretend(monkeypatch, cards(24, 2))
    monkeypatch.setattr(dispatch, "_CHARACTERS_FOR_A_WORKER", sum(map(len, TEXTS[:4])))
    options = {"device": "auto", "dtype": "float32", "samples": 2}
    run = score(TEXTS[:4], tiny_model(), "loss,coverage", **options)
    assert len(environments) == run.info["models"][0]["workers"] == 2


def test_a_study_uses_every_gpu_without_a_cluster(tiny_model, environments, monkeypatch, tmp_path):
    write_rows(tmp_path / "rows.jsonl", TEXTS)
    models = json.dumps([tiny_model(), tiny_model(seed=1)])
    file = tmp_path / "study.toml"
    file.write_text(f'models = {models}\ndtype = "float32"\n[[benchmarks]]\ndata = "rows.jsonl"')
    pretend(monkeypatch, cards(24, 3))
    alone = miaforge.run_study(file, tmp_path / "alone", cache=False)
    assert not environments  # so few texts are not worth a worker
    monkeypatch.setattr(dispatch, "_CHARACTERS_FOR_A_WORKER", 100)
    shared = miaforge.run_study(file, tmp_path / "shared", cache=False)
    assert [environment["CUDA_VISIBLE_DEVICES"] for environment in environments] == [*"012012"]
    pd.testing.assert_frame_equal(shared.scores, alone.scores)


def test_a_studys_worker_processes_give_the_scores_of_one(tiny_model, monkeypatch, tmp_path):
    write_rows(tmp_path / "rows.jsonl", TEXTS)
    file = tmp_path / "study.toml"
    head = f"models = {json.dumps(tiny_model())}\nunit_characters = 1000\ndtype = 'float32'"
    file.write_text(f'{head}\n[[benchmarks]]\ndata = "rows.jsonl"')
    alone = miaforge.run_study(file, tmp_path / "alone", cache=False)
    pretend(monkeypatch, cards(24, 2))
    monkeypatch.setattr(dispatch, "_CHARACTERS_FOR_A_WORKER", 100)
    monkeypatch.setattr(Loader, "load", None)  # only the workers can load it
    shared = miaforge.run_study(file, tmp_path / "shared", cache=False)
    pd.testing.assert_frame_equal(shared.scores, alone.scores, rtol=1e-4)


def test_workers_recognise_a_stock_refusal(tiny_model, score, environments, monkeypatch):
    monkeypatch.setattr(Encoder, "decode", lambda *_: "Das Werk ist leider geschützt, bedaure.")
    options = {"samples": 1, "workers": 2, "prompt_style": "chat", "chat_format": "tulu"}
    run = score(TEXTS[:8], tiny_model(), "coverage", **options)
    assert environments and run.info["models"][0]["samples"] == {"refused": 8}


def test_a_lone_last_text_joins_the_unit_before():
    chunks = [[1, 2, 3, 4], [5, 6, 7], [8]]
    assert list(cutting._without_short_end(iter(chunks))) == [[1, 2, 3, 4], [5, 6, 7, 8]]


def test_an_attack_that_cannot_be_sent_runs_in_this_process(tiny_model, score, environments):
    lock = threading.Lock()

    class Locking(Attack):
        name = "locking"

        def score(self, passage):
            stats = yield Likelihood(passage)
            with lock:
                return stats.log_likelihood

    run = score(TEXTS, tiny_model(), Locking, workers=2)
    assert run.scores["score"].notna().all() and not environments


def test_a_workers_error_comes_back_and_its_death_is_one_line():
    tasks = iter([partial(os.getenv, "ROLE"), partial(int, "x"), partial(os._exit, 9)])
    with closing(processes.Processes([{"ROLE": "first"}])) as workers:
        results = (result for _, result in workers.run(lambda: next(tasks, None)))
        assert next(results) == "first" and "ValueError: invalid literal" in str(next(results))
        with pytest.raises(MiaforgeError, match=r"a worker process died \(status 9\)"):
            next(results)
