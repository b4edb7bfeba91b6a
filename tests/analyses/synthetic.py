"""Run folders with made-up scores."""

import json
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from miaforge.core.roc import auroc
from miaforge.core.runs import SCORE_SCHEMA, load_run, write_metrics


def factors_of(methods=("truncate",), domains=("wiki",), bins=1, seeds=(1,)):
    factors = {}
    for method, domain, number, seed in product(methods, domains, range(bins), seeds):
        # The relative split's bounds differ by domain.
        low = 100 * number + (1 + domains.index(domain)) * (method == "relative")
        own = {"method": method, "domain": domain, "bin_low": low, "bin_high": low + 100}
        factors[f"{method}-{domain}-{low}-{seed}"] = {"benchmark": "pile", **own, "seed": seed}
    return factors


def write_run(folder, factors, models, scores, settings=None, groups=None, rows_at_once=None):
    """`scores(factors, model)` gives each attack's scores; the first half are the members'.

    `models` maps names to sizes, and a model called "control" is one.
    """
    folder.mkdir(parents=True)
    metrics = []
    with pq.ParquetWriter(folder / "scores.parquet", SCORE_SCHEMA, compression="zstd") as writer:
        for model, (subset, own) in product(models, factors.items()):
            tables = []
            for attack, values in scores(own, model).items():
                values = np.asarray(values, float)
                labels = np.arange(len(values)) < len(values) // 2
                names = {"subset": subset, "model": model, "attack": attack}
                ids = pa.array(np.arange(len(values))).cast(pa.string())
                columns = {
                    **{name: pa.repeat(value, len(values)) for name, value in names.items()},
                    "id": ids,
                    "label": labels.astype(int),
                    "score": pa.array(values, mask=np.isnan(values)),
                    "reason": pa.nulls(len(values)),
                    "truncated": np.zeros(len(values), bool),
                    "group": groups or ids,
                }
                tables.append(pa.table(columns, schema=SCORE_SCHEMA))
                area = auroc(values, labels)
                metrics.append(
                    {
                        **names,
                        **{"auroc": area, "auroc_low": area - 0.03, "auroc_high": area + 0.03},
                        "members": np.isfinite(values[labels]).sum(),
                        "nonmembers": np.isfinite(values[~labels]).sum(),
                        "blind_auroc": 0.51,
                        "settings": json.dumps((settings or {}).get(attack, {})),
                    }
                )
            writer.write_table(pa.concat_tables(tables), rows_at_once)
    write_metrics(folder, metrics)
    info = {
        "format_version": 1,
        "files": ["metrics.csv", "scores.parquet"],
        "factors": factors,
        "models": [
            {"name": name, "role": "control" if name == "control" else "target", "parameters": size}
            for name, size in models.items()
        ],
    }
    (folder / "run.json").write_text(json.dumps(info))
    return load_run(folder)


def normal(random, shift=0.0, size=100):
    return np.concatenate([random.normal(shift, size=size), random.normal(size=size)])


def with_auroc(area, size=100):
    """Scores whose AUROC is `area`, a multiple of 1 / size."""
    return np.concatenate([np.where(np.arange(size) < round(area * size), 1, -1), np.zeros(size)])
