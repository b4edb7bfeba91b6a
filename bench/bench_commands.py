"""The commands that have no benchmark of their own, on 2,000 rows and on ten times as many.

Each runs through the command line and, with its imports done, through Python. The model is tiny, so
the times are those of miaforge's own work: there is no fluency model, and the Hub is the tests'
server on loopback. After a whole run, arguments name commands to time again.
"""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass, field

import miaforge
from bench.bench_check import random_split
from bench.measure import WORK, best_seconds, run_cli
from miaforge.core.command_line import flag_words

FOLDER = WORK / "commands"
SIZES, WORDS = (2_000, 20_000), 40
BASELINE = "import pandas, sys; pandas.read_json(sys.argv[1], lines=True).to_parquet(sys.argv[2])"


@dataclass
class Job:
    command: str
    function: str
    data: list
    options: dict = field(default_factory=dict)

    def by_command_line(self):
        options = getattr(miaforge, self.function).options(*self.data, **self.options)
        force = ["--force"] if self.options.get("force") else []  # which `flag_words` leaves out
        return run_cli(*self.command.split(), *flag_words(type(options), vars(options)), *force)

    def by_python(self):
        with contextlib.redirect_stderr(io.StringIO()):
            function = getattr(miaforge, self.function)
            return best_seconds(lambda: function(*self.data, **self.options), 1)


def write_inputs(folder, size):
    folder.mkdir(parents=True)
    rows = random_split(size).to_pandas().drop(columns="group")
    rows["text"] = [" ".join(text.split()[:WORDS]) for text in rows["text"]]
    rows = rows.drop_duplicates("text")
    parts = {"rows": rows, "corpus": rows[["text"]]}
    for name, label in (("suspects", 1), ("unseen", 0)):
        parts[name] = rows.loc[rows["label"] == label, ["text"]]
    for name, part in parts.items():
        part.to_json(folder / f"{name}.jsonl", orient="records", lines=True)


def jobs(folder, model):
    """In an order in which each finds what it reads. None may reuse an earlier answer."""

    def into(name, **options):
        return {**options, "output": folder / name, "force": True}

    rows, corpus = folder / "rows.jsonl", folder / "corpus.jsonl"
    data, run = folder / "imported", folder / "run"
    scoring = {"model": model, "device": "cpu", "cache": False}
    canaries = into("canaries", train_output=folder / "with-canaries.jsonl")
    return [
        Job("import", "import_benchmark", [rows], into("imported", license="mit")),
        Job("build split", "build_split", [corpus], into("split")),
        Job("build canaries", "build_canaries", [corpus], canaries),
        Job("rebuild", "rebuild", [folder / "split"], into("rebuilt", from_files=folder)),
        Job("show", "show", [data]),
        Job("check", "check", [rows], {"cache": False}),
        Job("filter", "filter", [data], into("filtered", where="length(text) > 200")),
        Job("dedup", "dedup", [data], into("distinct")),
        Job("partition", "partition", [data], into("parts", parts="dev=0.2,test=0.8")),
        Job("balance", "balance", [data], into("balanced")),
        Job("diff", "diff", [data, folder / "filtered"]),
        Job("verify", "verify", [data]),
        Job("export", "export_benchmark", [data], into("exported", format="mimir")),
        Job("card", "write_card", [data]),
        Job("publish", "publish", [data], {"repo": "me/data", "version": "1.0.0"}),
        Job("evaluate", "run_attacks", [data], into("run", **scoring)),
        Job("report", "report", [run], into("report.html")),
        Job("compare", "compare", [run]),
        Job(
            "audit",
            "audit",
            [folder / "suspects.jsonl"],
            into("audit", **scoring, unseen=folder / "unseen.jsonl"),
        ),
    ]


def start_hub():
    """It comes first, because the Hub's client reads its address at import."""
    sys.path.insert(0, "tests")
    from hub_server import Hub

    hub = Hub((FOLDER / "hub").absolute())
    threading.Thread(target=hub.serve_forever, daemon=True).start()
    os.environ.update(hub.environment, MIAFORGE_FLUENCY_MODEL="none")
    from huggingface_hub import constants

    assert hub.url == constants.ENDPOINT
    return hub


def main(wanted):
    hub = start_hub()
    from tiny import save_model

    model, folders = FOLDER / "model", [FOLDER / str(size) for size in SIZES]
    if not wanted:
        shutil.rmtree(FOLDER, ignore_errors=True)
        save_model(model, "gpt_neox")
        for folder, size in zip(folders, SIZES, strict=True):
            write_inputs(folder, size)
    for folder in folders:
        copy = [sys.executable, "-c", BASELINE, folder / "rows.jsonl", folder / "rows.parquet"]
        seconds = best_seconds(lambda copy=copy: subprocess.run(copy, check=True), 1)
        print(f"Baseline: pandas turns {folder.name} rows of JSONL into Parquet in {seconds:.1f} s")
    print(f"{'Seconds':16}{'CLI':>7}{'CLI 10x':>9}{'Python':>8}{'Python 10x':>12}{'Peak MB':>9}")
    for small, large in zip(*(jobs(folder, model) for folder in folders), strict=True):
        if wanted and small.command not in wanted:
            continue
        costs = []
        # The first call in Python does the imports, and is not shown.
        for way in (small.by_command_line, large.by_command_line, small.by_python):
            costs.append(way())
            hub.repos.clear()
        first, second, _ = costs
        seconds = small.by_python()
        hub.repos.clear()
        print(
            f"{small.command:16}{first.seconds:7.1f}{second.seconds:9.1f}"
            f"{seconds:8.2f}{large.by_python():12.2f}{second.peak_mb:9.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
