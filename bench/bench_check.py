"""`check` from 2,000 to 100,000 rows, beside the same baselines written with scikit-learn."""

import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import miaforge
from bench.measure import WORK, best_seconds, real_data, run_cli
from miaforge.validity.options import DEFAULT_FLUENCY_MODEL

WORDS = 128
SIZES = [2_000, 10_000, 100_000]
FLUENCY_ROWS = 300


def random_split(count: int) -> pa.Table:
    """Passages of the Pile's test set. They overlap only if it has too few words for so many."""
    with pa.input_stream(real_data() / "pile/test.jsonl.zst") as stream:
        documents = [json.loads(line)["text"].split() for line in stream.read().splitlines()]
    passages = [
        (number, start)
        for offset in (0, WORDS // 2, WORDS // 4)
        for number, words in enumerate(documents)
        for start in range(offset, len(words) - WORDS, WORDS)
    ]
    random = np.random.default_rng(0)
    reach = min(len(passages), max(count, len(passages) // 3))
    chosen = [passages[at] for at in random.permutation(reach)[:count]]
    return pa.table(
        {
            "id": [f"{number}-{start}" for number, start in chosen],
            "text": [" ".join(documents[n][start : start + WORDS]) for n, start in chosen],
            "label": random.integers(2, size=len(chosen)),
            "group": [str(number) for number, _ in chosen],
        }
    )


def with_scikit_learn(rows: pa.Table) -> None:
    """Only the word and character classifiers, with the features counted once for all folds."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GroupKFold, cross_val_predict

    texts, labels, groups = (rows[name].to_pylist() for name in ("text", "label", "group"))
    for options in ({}, {"analyzer": "char", "ngram_range": (1, 5)}):
        matrix = TfidfVectorizer(binary=True, min_df=2, **options).fit_transform(texts)
        model = LogisticRegression(C=4, solver="liblinear", dual=True)
        cross_val_predict(model, matrix, labels, groups=groups, cv=GroupKFold(5))


def main(sizes: list[int]) -> None:
    folder = WORK / "check"
    folder.mkdir(parents=True, exist_ok=True)
    small = random_split(sizes[0])
    blind_only = {"cache": False, "fluency_model": "none"}
    miaforge.check(small[:200], **blind_only)  # compiles the kernels, once per installation
    ours = best_seconds(lambda: miaforge.check(small, **blind_only))
    plain = best_seconds(lambda: with_scikit_learn(small), repeats=1)
    print(f"Python, {len(small):,} rows of {WORDS} words: {ours:.2f} s")
    print(f"scikit-learn, two of the five baselines: {plain:.2f} s ({plain / ours:.1f}x)\n")
    print(f"{'Rows':>8} {'CLI s':>7} {'ms a row':>9} {'Peak MB':>8}")
    for size in sizes:
        file = folder / f"{size}.parquet"
        if not file.exists():
            pq.write_table(random_split(size), file)
        rows = pq.read_metadata(file).num_rows
        cost = run_cli("check", file, "--no-cache", "--fluency-model", "none")
        print(
            f"{rows:8,} {cost.seconds:7.2f} {1000 * cost.seconds / rows:9.2f} {cost.peak_mb:8.0f}"
        )
    short = small.slice(0, FLUENCY_ROWS)
    seconds = best_seconds(
        lambda: miaforge.check(short, cache=False, fluency_model=DEFAULT_FLUENCY_MODEL), 1
    )
    print(f"\nWith the fluency model, {len(short)} rows: {seconds:.0f} s")


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or SIZES)
