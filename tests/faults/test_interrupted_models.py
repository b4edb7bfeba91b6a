"""Kills, full disks and rivals, for the commands that run a model."""

import os
import random
import shutil
from functools import partial

import pandas as pd
import pytest
from forked import Command
from mishaps import ROUNDS, at_step, limit_files
from numba.core import caching
from safetensors.numpy import load_file
from tiny import paragraphs, write_rows

from miaforge.core.compiling import compiled

ATTACKS = "loss,min_k_pp,gradient,lcs_char[samples=2]"
COMMANDS = {
    "evaluate": f"evaluate ../rows.jsonl --model ../model --attacks {ATTACKS} -o out",
    "study": "study ../study.toml -o out",
    "plant": "plant ../rows.jsonl --model ../model --exposures 1 -o out",
    "audit": "audit ../seen.jsonl --unseen ../unseen.jsonl --model ../model -o out",
}
# Every new process imports torch, so the other pairs run only in longer campaigns.
CASES = [("evaluate", "kill"), ("evaluate", "size"), ("study", "full"), ("evaluate", "rival")]
if ROUNDS > 1:
    CASES = [(name, fault) for name in COMMANDS for fault in ("kill", "size", "full", "rival")]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, tiny_model):
    folder, texts = tmp_path_factory.mktemp("inputs"), paragraphs(20)
    shutil.copytree(tiny_model(), folder / "model")
    write_rows(folder / "rows.jsonl", texts[:480:20])
    for first, name in enumerate(["seen", "unseen"]):
        write_rows(folder / f"{name}.jsonl", texts[first:480:16], labelled=False)
    study = f'models = "./model"\nattacks = "{ATTACKS}"\nunit_characters = 1000\n'
    (folder / "study.toml").write_text(f'{study}[[benchmarks]]\ndata = "rows.jsonl"\n')
    return folder


def result(out):
    if (out / "plant.json").exists():
        return pd.DataFrame(
            {"score": [w.sum() for w in load_file(out / "model.safetensors").values()]}
        )
    return pd.read_parquet(out / "scores.parquet")


@pytest.mark.parametrize(("name", "fault"), CASES)
def test_the_repeat_gives_the_uninterrupted_result(inputs, name, fault, cli, monkeypatch):
    arguments, draw = COMMANDS[name].split(), random.Random(name + fault)

    def fresh(label):
        (folder := inputs / f"{name}-{fault}-{label}").mkdir()
        monkeypatch.chdir(folder)
        monkeypatch.setenv("MIAFORGE_CACHE_DIR", str(folder / "cache"))
        return folder / "out"

    def start(prepare=None):
        return Command(arguments, os.getcwd(), None, prepare)  # noqa: PTH109

    out = fresh("whole")
    assert cli(*arguments).status == 0
    whole = result(out)
    for round_ in range(ROUNDS):
        out = fresh(round_)
        if fault == "rival":
            outcomes = [command.wait() for command in (start(), start())]
            assert all(not status or "another process" in said for status, _, said in outcomes)
        else:
            size, step = draw.randrange(1000, 60_000), draw.randrange(5, 60)
            plant = partial(limit_files, size) if fault == "size" else partial(at_step, step, fault)
            status, _, said = start(plant).wait()
            assert status <= 0 or ("error: " in said and "--debug" not in said), said
            assert "damaged" not in said
        outcome = cli(*arguments)
        assert outcome.status == 0, outcome.err
        pd.testing.assert_frame_equal(result(out), whole, rtol=1e-4)
        assert name == "plant" or (out / "report.html").exists()
        assert (
            sorted(path.name for path in out.parent.iterdir())
            == ["cache", "out"][name == "plant" :]
        )


def test_loops_compile_where_nothing_can_be_written(monkeypatch):
    def refuse(*_):
        raise OSError("read-only file system")

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert compiled(lambda number: number + 1)(1) == 2
