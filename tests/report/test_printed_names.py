"""Names and sentences from other people's files, on their way to the terminal and the page."""

import pyarrow as pa
import pytest
from made_up import cell

import miaforge
from bench.synthetic_runs import write_synthetic_run
from miaforge.builders.exporting import write_csv
from miaforge.cli.results import print_run
from miaforge.evaluate.report.audits import suspect_rows

TITLE = "\x1b]0;title\x07"


def printed_run(tmp_path, capsys, **info):
    cells = [cell(rows=40, attacks=1, labels_hold="not known")]
    info = {"labels_hold_for": None, "skipped_attacks": {}, **info}
    print_run(write_synthetic_run(tmp_path / "run", cells, **info))
    return capsys.readouterr().out


@pytest.mark.parametrize(
    "info",
    [
        {"labels_hold_for": {"statement": TITLE, "models": []}},
        {"validity": {"default": {"verdict": "leaky", "summary": TITLE}}},
    ],
)
def test_a_benchmarks_words_do_not_steer_the_terminal(tmp_path, capsys, info):
    printed = printed_run(tmp_path, capsys, **info)
    assert r"\x1b]0;title" in printed and "\x1b" not in printed


def test_a_studys_words_do_not_steer_the_terminal(tmp_path, capsys, cli, monkeypatch):
    failed = [{"model": TITLE, "benchmark": "b", "attack": "loss", "error": TITLE}]
    study = {"name": TITLE, "cells": 2, "failed": failed}
    run = write_synthetic_run(tmp_path / "run", [cell(rows=40)], study=study, skipped_attacks={})

    def finished(**options):
        return run

    finished.options = miaforge.run_study.options
    monkeypatch.setattr(miaforge, "run_study", finished)
    printed = cli("study", "study.toml", "-o", run.path).out
    assert printed.count(r"\x1b]0;title") == 3 and "\x1b" not in printed


def test_a_document_is_shown_without_the_guard_against_formulas(tmp_path):
    names = ["@alice.txt", "-draft.txt", "'quoted.txt"]
    write_csv(pa.table({"set": ["suspect"] * 3, "document": names}), tmp_path, "documents")
    run = miaforge.Run(tmp_path, {"audit": {}, "files": ["documents.csv"]})
    assert [row["document"] for row in suspect_rows(run)] == names
