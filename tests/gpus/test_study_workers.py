"""How a study without a cluster divides its work among the GPUs."""

import json
import threading
from typing import ClassVar

import cloudpickle
import pytest
from made_up_gpus import cards, pretend
from tiny import paragraphs, write_rows

import miaforge
from miaforge import Attack, Likelihood
from miaforge.core import processes
from miaforge.core.cluster import Workers
from miaforge.evaluate.scoring import dispatch
from miaforge.evaluate.scoring.tasks import Scoring

TEXTS = paragraphs(12)[::20][:12]


@pytest.fixture
def sent(monkeypatch):
    """The tasks that went to workers on three cards. This process does them."""
    tasks = []

    class InThisProcess(Workers):
        def __init__(self, environments):
            pass

        def run(self, take):
            for task in iter(take, None):
                tasks.append(task)
                yield task, cloudpickle.loads(cloudpickle.dumps(task))()

        def close(self):
            pass

    monkeypatch.setattr(processes, "Processes", InThisProcess)
    monkeypatch.setattr(dispatch, "_CHARACTERS_FOR_A_WORKER", 100)
    pretend(monkeypatch, cards(24, 3))
    return tasks


@pytest.fixture
def study(tiny_model, tmp_path):
    """Runs a study with these keys, whose benchmarks each have some texts and a list of attacks."""

    def run(benchmarks=((TEXTS, "loss"),), output="run", options=None, **keys):
        keys = {"models": tiny_model(), "dtype": "float32", "examples": 0, **keys}
        lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
        for number, (texts, attacks) in enumerate(benchmarks):
            write_rows(tmp_path / f"rows{number}.jsonl", texts)
            lines += ["[[benchmarks]]", f"data = 'rows{number}.jsonl'", f"attacks = '{attacks}'"]
        file = tmp_path / "study.toml"
        file.write_text("\n".join(lines))
        return miaforge.run_study(file, tmp_path / output, cache=False, **(options or {}))

    return run


def test_less_text_than_a_usual_unit_still_keeps_every_worker_busy(study, sent):
    study()
    units = [task.unit for task in sent if isinstance(task, Scoring)]
    assert len(units) >= 3
    assert sum(len(unit.passages) for unit in units) == len(TEXTS)


def test_the_distinct_texts_of_all_benchmarks_decide_on_workers(study, sent, monkeypatch):
    first, second = TEXTS[:6], TEXTS[6:]
    monkeypatch.setattr(dispatch, "_CHARACTERS_FOR_A_WORKER", sum(map(len, TEXTS)) // 2)
    study([(first, "loss"), (first, "loss")], output="same texts")
    assert not sent
    study([(first, "loss"), (second, "loss")])
    assert sent


def test_shadow_models_keep_all_cards_to_train_on(study, sent, tiny_model):
    run = study([(TEXTS, "lira[learning_rate=0.001]")], reference=tiny_model(seed=1))
    assert not sent
    assert run.scores["score"].notna().sum() == len(TEXTS)


def test_an_attack_that_cannot_be_sent_keeps_its_model_in_this_process(study, sent):
    class Locked(Attack):
        name = "locked"
        lock: ClassVar[object] = threading.Lock()

        def score(self, passage):
            return (yield Likelihood(passage)).log_likelihood

    run = study([(TEXTS, "loss"), (TEXTS, "locked")], options={"attack_code": Locked})
    assert not sent
    assert set(run.scores["attack"]) == {"loss", "locked"}


def test_without_a_cache_a_reference_still_reads_each_text_once(study, sent, tiny_model):
    def read_by_reference(run):
        [facts] = (facts for facts in run.info["models"] if facts["role"] == "reference")
        return facts["tokens"]["computed"]

    keys = {"benchmarks": [(TEXTS, "reference")], "reference": tiny_model(seed=1)}
    for_one = study(output="one", **keys)
    for_two = study(models=[tiny_model(), tiny_model(seed=2)], **keys)
    assert sent
    assert read_by_reference(for_two) == read_by_reference(for_one)


def test_workers_are_planned_for_the_dtype_of_the_stored_work(study, sent, tiny_model, capsys):
    keys = {"models": tiny_model(spread=0.02), "dtype": "auto"}  # float16 would pass its probe
    unfinished = study([(TEXTS, "loss,recall")], options={"device": "cpu"}, **keys)
    assert unfinished.info["study"]["failed"]
    capsys.readouterr()
    study([(TEXTS, "loss,zlib")], **keys)
    [plan] = (line for line in capsys.readouterr().err.splitlines() if "3 workers" in line)
    assert "float32" in plan and "float16" not in plan
