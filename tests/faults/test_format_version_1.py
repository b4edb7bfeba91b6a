"""Every later release must open these folders whole. Never write the fixtures again."""

import json
import shutil
from pathlib import Path

import pytest
from hub_server import hub  # noqa: F401

import miaforge
from miaforge.cards.results import read_results
from miaforge.validity.check import recorded_checks

FIXTURE = Path(__file__).parents[1] / "fixtures/benchmark-v1"
FIRST = {
    "id": "09c564f8fd26b630",
    "text": "Our café's owner sold a crate of pears without telling anyone.",
    "label": 1,
    "group": "09c564f8fd26b630",
}


def test_miaforge_opens_all_of_it(tmp_path):
    stored = miaforge.verify(FIXTURE)
    assert stored.subsets == ["seed-1", "seed-2"] and stored.rows("seed-1").to_pylist()[0] == FIRST
    for name in stored.subsets:
        assert (len(stored.rows(name)), len(stored.reserve(name))) == (30, 24)
    assert recorded_checks(FIXTURE, stored.manifest)["seed-1"].blind_auroc == pytest.approx(0.52)
    assert [one.verdict for one in miaforge.check(FIXTURE).values()] == ["inconclusive"] * 2

    exported = miaforge.export_benchmark(FIXTURE, tmp_path / "rows", format="wikimia")
    rows = list(map(json.loads, (exported / "seed-1.jsonl").read_text().splitlines()))
    assert (len(rows), rows[0]["input"]) == (30, FIRST["text"])

    copy = shutil.copytree(FIXTURE, tmp_path / "copy")
    assert "| loss | 30 | 0.404 (" in miaforge.write_card(copy).read_text()
    assert read_results(copy) == read_results(FIXTURE) and miaforge.diff(FIXTURE, copy) == {}
    assert not list(copy.glob("README.*.md"))


def test_a_run_opens_whole(tmp_path):
    run = miaforge.load_run(FIXTURE.with_name("run-v1"))
    assert len(run.scores) == 180 and run.scores["score"][0] == pytest.approx(-8.0017117)
    assert run.metrics["attack"].tolist() == ["loss", "min_k[k=0.5]", "lcs_char"] * 2
    assert run.metrics["auroc"][0] == pytest.approx(0.404444, abs=1e-6)
    page = miaforge.report([run], tmp_path / "report.html").read_text()
    assert "No evidence of a membership signal" in page and "<mark" in page
    again = miaforge.run_attacks(FIXTURE, None, tmp_path / "run", generations=run, report=False)
    scores = [one.scores.query("attack == 'lcs_char'")["score"].tolist() for one in (run, again)]
    assert scores[0] == scores[1]
    card = miaforge.write_card(shutil.copytree(FIXTURE, tmp_path / "copy"), runs=[run])
    assert "lcs_char" in card.read_text()


def test_datasets_opens_it(hub):  # noqa: F811
    outcome = hub.python(f"""import datasets, json
splits = datasets.load_dataset({str(FIXTURE)!r}, "seed-1")
print(json.dumps([splits.num_rows, splits["test"][0]]))""")
    assert json.loads(outcome.out or pytest.fail(outcome.err)) == [
        {"test": 30, "reserve": 24},
        FIRST,
    ]
