"""Tokens that sharing saves on a truncate grid of ten bins, against cell-by-cell evaluation."""

import io
import json
import shutil
import time

import numpy as np
import zstandard

import miaforge
from bench.measure import WORK, real_data
from bench.scoring import SINGLE_PASS

MODEL = "EleutherAI/pythia-14m"  # the counts depend only on the tokenizer
DOMAINS = ["Wikipedia (en)", "Pile-CC", "Github", "USPTO Backgrounds"]
PLAIN = {"device": "cpu", "cache": False}
STUDY = f"""
models = "{MODEL}"
attacks = "{SINGLE_PASS}"
examples = 0

[[benchmarks]]
name = "pile"
build.builder = "pile"
build.train = "train.jsonl"
build.test = "test.jsonl"
build.split = "truncate"
build.seeds = 47103
"""


def write_study(folder, name, domains, per_class):
    file = folder / f"{name}.toml"
    own = f"build.domains = {json.dumps(domains)}\nbuild.max_per_class = {per_class}\n"
    file.write_text(STUDY + own)
    return file


def write_halves(folder):
    """The real train sample is mostly short excerpts, so the test shard gives both classes."""
    with (real_data() / "pile/test.jsonl.zst").open("rb") as file:
        lines = list(io.TextIOWrapper(zstandard.ZstdDecompressor().stream_reader(file), "utf-8"))
    for start, name in enumerate(("train", "test")):
        (folder / f"{name}.jsonl").write_text("".join(lines[start::2]), "utf-8")


def computed(run):
    return run.info["models"][0]["tokens"]["computed"]


def measured(folder):
    start = time.perf_counter()
    file = write_study(folder, "run", DOMAINS[:1], 10)
    study = miaforge.run_study(file, folder / "study", **PLAIN)
    built, middle = miaforge.load_benchmark(study.path / "benchmarks/pile"), time.perf_counter()
    tokens, error = 0, 0
    for name in built.subsets:
        options = {"subsets": name, "attacks": SINGLE_PASS, "examples": 0, **PLAIN}
        cell = miaforge.run_attacks(built, MODEL, folder / name, **options)
        both = cell.scores.merge(study.scores, on=["subset", "attack", "id"])
        assert len(both) == len(cell.scores)
        error = max(error, np.abs(both["score_x"] / both["score_y"] - 1).max())
        tokens += computed(cell)
    print(
        f"{DOMAINS[0]}, {len(built.subsets)} bins, 10 of 500 documents a class: {tokens:,} tokens "
        f"cell by cell ({time.perf_counter() - middle:.0f} s), {computed(study):,} in a study "
        f"({middle - start:.0f} s): {tokens / computed(study):.2f}x; scores within {error:.0e}",
        flush=True,
    )
    plan = miaforge.plan_study(file, folder / "study", **PLAIN)
    print(f"--dry-run counts {plan.tokens_before:,} and {plan.tokens_after:,}")


def counted(folder):
    for number, domain in enumerate(DOMAINS):
        plan = miaforge.plan_study(write_study(folder, number, [domain], 25), **PLAIN)
        print(
            f"{domain}, {plan.cells} bins, 25 a class, by --dry-run: {plan.tokens_before:,} and "
            f"{plan.tokens_after:,} tokens: {plan.tokens_before / plan.tokens_after:.2f}x",
            flush=True,
        )


def main():
    folder = WORK / "study"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_halves(folder)
    measured(folder)
    counted(folder)


if __name__ == "__main__":
    main()
