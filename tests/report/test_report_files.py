"""The report command: its inputs, its page and its export."""

import csv
import io
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from made_up import cell, example
from sklearn.metrics import roc_curve

import miaforge
from bench.bench_report import cells, grid, write_study
from bench.synthetic_runs import write_synthetic_run
from miaforge.evaluate.analyses import catalog, findings
from miaforge.evaluate.report.contents import Contents
from miaforge.evaluate.report.examples import marked
from miaforge.evaluate.report.figures import roc, roc_points
from miaforge.evaluate.report.page import write_page
from miaforge.evaluate.report.reading import ScoredRows
from miaforge.evaluate.report.results import Estimate
from miaforge.evaluate.report.tables import Table


@pytest.fixture
def run(tmp_path):
    return write_synthetic_run(tmp_path / "run", [cell(1.5)])


@pytest.fixture
def page(tmp_path):
    return lambda *runs: miaforge.report(runs, tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_command_writes_the_same_bytes_in_any_process_and_needs_no_model_library(
    run, cli, tmp_path
):
    first, second = tmp_path / "new/a", tmp_path / "b"
    assert cli("report", run.path, "-o", first / "r.html", "--export", first).status == 0
    program = (
        "import sys, miaforge; miaforge.report(sys.argv[1], sys.argv[2] + '/r.html', "
        "export=sys.argv[2]); "
        "assert not {'torch', 'transformers', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, run.path, second], check=True)
    a, b = ({file.name: file.read_bytes() for file in own.iterdir()} for own in (first, second))
    assert a == b
    assert a["roc-curves-log-scale-target.pdf"].startswith(b"%PDF")
    assert {"ranking-target.md", "ranking-target.tex", "ranking-target.pdf"} <= a.keys()
    ranked = pd.read_csv(first / "ranking-target.csv")
    stored = run.metrics.sort_values("auroc", ascending=False)
    assert list(ranked["Attack"]) == list(stored["attack"])
    assert list(ranked["AUROC low"]) == pytest.approx(list(stored["auroc_low"]))


def test_a_run_that_is_still_being_written_gets_its_page(run, tmp_path):
    (run.path / "run.json").unlink()
    info = {key: value for key, value in run.info.items() if key != "files"}
    write_page(Contents([miaforge.Run(run.path, info)]), run.path / "report.html")
    text = (run.path / "report.html").read_text(encoding="utf-8")
    assert "find a membership signal" in text and str(tmp_path) not in text


def test_only_a_report_or_an_export_is_replaced(run, cli, tmp_path):
    file, folder = tmp_path / "notes.html", tmp_path / "tables"
    file.write_text("mine")
    assert "--force" in cli("report", run.path, "-o", file).refusal()
    assert "not a file" in cli("report", run.path, "-o", tmp_path, "--force").refusal()
    taken = cli("report", run.path, "-o", file, "--force", "--export", tmp_path)
    assert "holds other files" in taken.refusal() and file.read_text() == "mine"
    assert cli("report", run.path, "-o", file, "--force", "--export", folder).status == 0
    (folder / "paper.tex").write_text("mine")
    assert cli("report", run.path, "-o", file, "--export", folder).status == 0
    assert (folder / "paper.tex").read_text() == "mine"


@pytest.mark.parametrize("name", ["run.json", "metrics.csv", "examples.json", "analyses"])
def test_a_link_out_of_the_run_folder_is_refused(run, cli, tmp_path, name):
    (tmp_path / "private").write_text("secret")
    (run.path / name).unlink(missing_ok=True)
    (run.path / name).symlink_to(tmp_path / "private")
    assert "links to no file in" in cli("report", run.path, "-o", tmp_path / "r.html").refusal()


@pytest.mark.parametrize("name", ["run.json", "metrics.csv", "scores.parquet", "examples.json"])
def test_a_damaged_run_is_one_line_and_leaves_no_page(run, cli, tmp_path, name):
    (run.path / name).write_text("a,b\n1,<\n")
    assert str(run.path) in cli("report", run.path, "-o", tmp_path / "r.html").refusal()
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_lost_metrics_do_not_pass_for_unlabelled_rows(run, cli, tmp_path):
    (run.path / "metrics.csv").unlink()
    assert "metrics.csv is missing" in cli("report", run.path, "-o", tmp_path / "r.html").refusal()


def test_row_groups_of_any_size_give_the_same_tests(tmp_path):
    run = write_synthetic_run(tmp_path / "run", [cell(0.3, subset=name) for name in "ab"])
    errors, file = [one.error for one in Contents([run]).results], run.path / "scores.parquet"
    pq.write_table(pq.read_table(file), file, row_group_size=170)
    assert [one.error for one in Contents([run]).results] == pytest.approx(errors)


def test_refusals_are_counted_by_class(tmp_path, page):
    sparse = cell(attacks=1)
    sparse.scores["attack0"][:200] = np.nan
    run = write_synthetic_run(tmp_path / "run", [sparse])
    refused = run.metrics.assign(members_refused=90, nonmembers_refused=20)
    refused.to_csv(run.path / "metrics.csv", index=False)
    assert "refused or filtered for 90 and 20 of them" in page(run)


def test_tuned_settings_and_examples_are_shown_for_what_they_are(tmp_path, page):
    stored = [example(label=label, text="some text") for label in (1, 0, 1)]
    files = {"examples.json": json.dumps(stored)}
    run = write_synthetic_run(tmp_path / "run", [cell(attacks=1)], files, options={"tune": True})
    run.metrics.assign(settings='{"k": 0.4}').to_csv(run.path / "metrics.csv", index=False)
    text = page(run)
    assert "tuned: k=0.4" in text and "Lowest-scoring members" in text


def test_unlabelled_constant_and_absent_scores_share_a_page(tmp_path, page):
    odd = {"same": np.ones(40), "none": np.full(40, np.nan), "wild": np.tile([np.inf, 1e300], 20)}
    one = cell(rows=40, scores=odd)
    runs = [
        write_synthetic_run(tmp_path / str(at), [own])
        for at, own in enumerate(
            [replace(one, labels=None), one, replace(one, labels=np.ones(40, bool), blind=None)]
        )
    ]
    text = page(*runs)
    assert "Run 1: These scores cannot tell" in text and "nan%" not in text and ">nan" not in text


def test_a_real_audit_opens_with_its_conclusion_and_lists_its_documents(tiny_model, tmp_path, page):
    random = np.random.default_rng(0)
    for name in ("suspect", "unseen"):
        texts = (" ".join(random.choice(["the", "cat", "sat", "on"], 30)) for _ in range(6))
        lines = (json.dumps({"id": f"<{name}{at}>", "text": one}) for at, one in enumerate(texts))
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    sets = (tmp_path / f"{name}.jsonl" for name in ("suspect", "unseen"))
    run = miaforge.audit(*sets, tiny_model(), tmp_path / "audit", device="cpu", cache=False)
    text = page(run)
    assert run.info["audit"]["statement"][:40] in text and "6 suspect passages" in text
    assert "<td>&lt;suspect5&gt;" in text and "<td>&lt;unseen" not in text


def test_a_study_is_summarised_and_shows_its_analyses(tmp_path, page):
    factors = grid(8)
    few = (replace(one, scores=dict([*one.scores.items()][:2])) for one in cells(factors, 60))
    text = page(write_synthetic_run(tmp_path / "run", few, factors=factors))
    assert "Of 48 cells" in text and "mean over 8 subsets" in text and "Outlying cells" in text
    assert text.count("<img") < 20 and text.count('class="ranking"') == 7


@pytest.mark.parametrize("rows", [200, 20_000])
def test_roc_points_lie_on_the_true_curve_and_keep_its_start(rows):
    one = cell(1, rows=rows)
    scores = one.scores["attack0"].round(3 if rows > 200 else 1)
    points = list(zip(*roc_points(ScoredRows(scores, one.labels, None, None)), strict=True))
    exact = list(zip(*roc_curve(one.labels, scores, drop_intermediate=False)[:2], strict=True))
    assert set(points) <= set(exact) and len(points) <= 301
    assert points[:10] == exact[:10] and points[-1] == (1, 1)


@pytest.mark.parametrize("others", [50, 100, 700])
def test_the_log_scale_reaches_one_false_positive(others):
    drawn = cell(1, rows=2 * others)
    rows = ScoredRows(drawn.scores["attack0"], drawn.labels, None, None)
    [axes] = roc({"loss": rows}, None, logarithmic=True).axes
    assert 0.5 / others < axes.get_xlim()[0] <= 1 / others


def test_marks_count_characters_and_never_repeat_or_lose_text():
    marks = [[4, 99, None], [1, 2, -9.04], [1, 2, -9.04], [3, 2, -1.0]]
    [shown] = marked([example(text="a🙂b cd", marks=marks)])
    expected = [("a", False), ("🙂", True), ("b ", False), ("cd", True)]
    assert shown.pieces == expected


def test_names_stay_text_in_every_table_format():
    table = Table("", ["@name", "AUROC"], [[r"=[a_b](c)|\x{$1} & 5%", Estimate(-0.5, -1.0, 0.25)]])
    assert list(csv.reader(io.StringIO(table.csv()))) == [
        ["'@name", "AUROC", "AUROC low", "AUROC high"],
        [r"'=[a_b](c)|\x{$1} & 5%", "-0.5", "-1.0", "0.25"],
    ]
    figure = "-0.500 [-1.000, 0.250]"
    assert rf"| =\[a_b\](c)\|\\x{{\$1}} \& 5% | {figure} |" in table.markdown()
    name = r"={[}a\_b{]}(c)\textbar{}\textbackslash{}x\{\$1\} \& 5\%"
    assert rf"{name} & -0.500 {{[}}-1.000, 0.250{{]}} \\" in table.latex()


def test_analyses_in_a_second_process_give_the_same_page(tmp_path, monkeypatch):
    run = write_study(tmp_path / "study", subsets=2, rows=60)
    here = miaforge.report(run, tmp_path / "here.html")
    monkeypatch.setattr(catalog, "_RESULTS_FOR_A_PROCESS", 1)
    monkeypatch.setattr(catalog, "worker_count", lambda _: 2)
    monkeypatch.setattr(findings, "findings", None)  # which only another process still has
    assert miaforge.report(run, tmp_path / "there.html").read_bytes() == here.read_bytes()
