"""How an attack's AUROC moves with one setting, from variants such as `coverage[samples=10]`."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any

import pandas as pd

from miaforge.evaluate.analyses.grid import CELL, Grid, family

_FIGURES = ["auroc", "auroc_low", "auroc_high", "blind_auroc"]
_KEYS = ["attack", "setting", "model", "value"]
Variants = tuple[tuple[str, str], ...]  # names, with settings as JSON
Point = tuple[int, str, str, bool]  # the variant's place, the setting, its JSON value, is it usual


def ablations(grid: Grid) -> pd.DataFrame:
    rows = grid.with_variants.assign(family=grid.with_variants["attack"].map(family))
    rows = rows[rows.groupby("family")["attack"].transform("nunique") > 1]
    variants = list(zip(rows["attack"], rows["settings"], strict=True))
    # Cells usually hold the same variants.
    points = cache(lambda of_cell: list(_points(of_cell)))
    found = pd.DataFrame(
        [
            (places[place], *point)
            for places in rows.groupby([*CELL, "family"], sort=False).indices.values()
            for place, *point in points(tuple(variants[place] for place in places))
        ],
        columns=["place", "setting", "value", "default"],
    )
    curves = found.join(rows.assign(attack=rows["family"]).reset_index(), on="place")
    table = (
        curves.sort_values("place", kind="stable")
        .dropna(subset="auroc")
        .groupby(_KEYS, sort=False, as_index=False)
        .agg(
            default=("default", "all"),
            cells=("auroc", "size"),
            **{name: (name, "mean") for name in _FIGURES},
        )
    )
    table["value"] = pd.Series(map(json.loads, table["value"]), dtype=object)
    order = {
        **{key: pd.factorize(table[key])[0] for key in _KEYS[:3]},
        "value": pd.to_numeric(table["value"].astype(str), errors="coerce"),
    }
    return table.loc[pd.DataFrame(order).sort_values(_KEYS).index].reset_index(drop=True)


def _points(variants: Variants) -> Iterator[Point]:
    """The variants that leave the usual settings in one way, and the usual one on each curve."""
    settings = [_values(text) for _, text in variants]
    plain = [place for place, (name, _) in enumerate(variants) if name == family(name)]
    usual = settings[plain[0]] if plain else _commonest(settings)
    varied = []
    for place, ((name, _), values) in enumerate(zip(variants, settings, strict=True)):
        changed = [key for key in values if values[key] != usual.get(key)]
        if len(changed) > 1:  # tuning may have moved the others
            changed = [key for key in changed if f"{key}=" in name]
        if len(changed) == 1:
            varied += changed
            yield place, changed[0], values[changed[0]], False
    if usual in settings:
        for key in dict.fromkeys(filter(usual.__contains__, varied)):
            yield settings.index(usual), key, usual[key], bool(plain)


def _values(settings: str) -> dict[str, str]:
    """Each value as JSON, in which 1 and 1.0 are spelt alike."""

    def number(text: str) -> Any:
        return int(float(text)) if float(text).is_integer() else float(text)

    parsed = json.loads(settings or "{}", parse_float=number)
    return {key: json.dumps(value) for key, value in parsed.items()}


def _commonest(settings: list[dict[str, str]]) -> dict[str, str]:
    return {
        key: Counter(values.get(key, value) for values in settings).most_common(1)[0][0]
        for key, value in settings[0].items()
    }
