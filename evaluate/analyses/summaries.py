"""Each analysis's table, cut down for a page."""

import pandas as pd

from miaforge.evaluate.analyses.grid import CELL, like_for_like
from miaforge.validity.verdict import LEVEL

MOST_ROWS = 30  # one for each built-in attack
_HEADINGS = {
    "count": "Results",
    "expected": "Expected by chance",
    "luck_limit": "Limit of luck",
    "max_auroc": "Highest AUROC",
    "mirrored": "Below 0.45",
    "jaccard": "Jaccard index",
    "chance": "Share by chance",
    "tpr": "True positive rate",
    "fpr": "False positive rate",
    "rho_length": "Correlation with length",
    "rho_overlap": "Correlation with overlap",
    "davies_bouldin": "Davies-Bouldin score",
    "shuffled": "With shuffled labels",
    "shuffled_low": "Shuffled, from",
    "shuffled_high": "Shuffled, to",
    "held_out": "Texts held out",
    "chance_low": "Chance, from",
    "chance_high": "Chance, to",
    "accumulated": "Summed entropy gap",
    "nonmembers": "Non-members",
    "skipped": "Too short",
    "member_mean": "Members' mean",
    "nonmember_mean": "Non-members' mean",
    "js": "Divergence",
    "shuffled_js": "Divergence by chance",
}


def heading(column: str) -> str:
    return _HEADINGS.get(column) or column.replace("_", " ").capitalize().replace("auroc", "AUROC")


def by_length(table: pd.DataFrame) -> pd.DataFrame:
    """The shortest and the longest bin, over the models that have the same attacks."""
    ends = table[table["bin_low"].isin(table["bin_low"].agg(["min", "max"]))]
    ends = like_for_like(ends, "attack", ["model", "bin_low"])
    words = ends["bin_low"].astype(str) + " to " + ends["bin_high"].astype(str) + " words"
    means = ends.assign(words=words).pivot_table("auroc", "attack", "words", sort=False)
    return means.rename_axis(columns=None).reset_index()


def density(table: pd.DataFrame) -> pd.DataFrame:
    levels = table.drop_duplicates(["factor", "level"])[["factor", "level", "count", "mean_auroc"]]
    if len(levels) <= MOST_ROWS:
        return levels
    means = levels.groupby("factor")["mean_auroc"]
    return levels[(means.rank("first", ascending=False) <= 4) | (means.rank("first") == 1)]


def outliers(table: pd.DataFrame) -> pd.DataFrame:
    by_attack = table.groupby("attack", sort=False)
    counts = by_attack[["cells", "outliers", "mirrored", "expected"]].sum()
    return counts.join(by_attack[["luck_limit", "max_auroc"]].max()).reset_index()


def outlier_overlap(table: pd.DataFrame) -> pd.DataFrame:
    """Each attack beside the one that shares the most with it."""
    pairs = table[(table["attack"] != table["other"]) & (table["outliers"] > 0)]
    closest = pairs.loc[pairs.groupby("attack", sort=False)["jaccard"].idxmax()]
    return closest.drop(columns="other_outliers").rename(columns={"other": "closest"})


def thresholds(table: pd.DataFrame) -> pd.DataFrame:
    return table.groupby("attack", sort=False, as_index=False).agg(
        lowest=("threshold", "min"),
        median=("threshold", "median"),
        highest=("threshold", "max"),
        **{name: (name, "mean") for name in ("tpr", "fpr", "accuracy")},
    )


def threshold_transfer(table: pd.DataFrame) -> pd.DataFrame:
    origin = (table["source"] == table["target"]).map({True: "same_", False: "other_"})
    rows = table.assign(
        origin=origin + table["factor"], sum=table["geometric_mean"] * table["pairs"]
    )
    sums = rows.pivot_table(["sum", "pairs"], "attack", "origin", "sum", sort=False)
    return (sums["sum"] / sums["pairs"]).rename_axis(columns=None).reset_index()


def correlations(table: pd.DataFrame) -> pd.DataFrame:
    means = table.pivot_table("rho", "attack", "factor", sort=False)
    return means.add_prefix("rho_").rename_axis(columns=None).reset_index()


def hypothesis_tests(table: pd.DataFrame) -> pd.DataFrame:
    counts = table.groupby("attack", sort=False, as_index=False)[["cells", "passed"]].sum()
    return counts.assign(expected=LEVEL * counts["cells"], share=counts["passed"] / counts["cells"])


def ablations(table: pd.DataFrame) -> pd.DataFrame:
    """For each attack and setting: the worst, default and best value, over all models."""
    keys = ["attack", "setting"]
    points = (
        table.assign(value=table["value"].map(str))
        .groupby([*keys, "value"], sort=False, as_index=False)
        .agg(auroc=("auroc", "mean"), default=("default", "all"))
    )
    curves = points.groupby(keys, sort=False)["auroc"]
    picks = {
        "worst": points.loc[curves.idxmin()],
        "default": points[points["default"]].drop_duplicates(keys),
        "best": points.loc[curves.idxmax()],
    }
    parts = [
        picked.set_index(keys)[["value", "auroc"]].add_prefix(f"{name}_")
        for name, picked in picks.items()
    ]
    return pd.concat(parts, axis=1, sort=False).reset_index()


def ngram_overlap(table: pd.DataFrame) -> pd.DataFrame:
    by_domain = table.groupby("domain", sort=False, as_index=False)["overlap"]
    return by_domain.agg(subsets="size", lowest="min", median="median", highest="max")


def separability(table: pd.DataFrame) -> pd.DataFrame:
    rows = table.dropna(subset="davies_bouldin")
    return _by_model(
        rows.assign(share_beyond_chance=rows["davies_bouldin"] < rows["shuffled_low"]),
        ["davies_bouldin", "shuffled", "share_beyond_chance"],
    )


def probe(table: pd.DataFrame) -> pd.DataFrame:
    rows = table.dropna(subset="accuracy")
    means = _by_model(
        rows.assign(share_beyond_chance=rows["accuracy"] > rows["chance_high"]),
        ["held_out", "accuracy", "chance_low", "chance_high", "share_beyond_chance"],
    )
    return means.assign(held_out=means["held_out"].round().astype(int))


def entropy(table: pd.DataFrame) -> pd.DataFrame:
    rows = table[table["step"] == table["step"].max()].dropna(subset="accumulated")
    return _by_model(rows, ["accumulated", "shuffled_low", "shuffled_high"])


def memorisation(table: pd.DataFrame) -> pd.DataFrame:
    """The models and domains whose classes differ most, against chance."""
    figures = ["skipped", "member_mean", "nonmember_mean", "js", "shuffled_js"]
    rows = table.groupby(["model", "domain"], sort=False, as_index=False).agg(
        members=("members", "sum"),
        nonmembers=("nonmembers", "sum"),
        **{name: (name, "first") for name in figures},
    )
    return rows.loc[(rows["shuffled_js"] - rows["js"]).sort_values(kind="stable").index]


def _by_model(rows: pd.DataFrame, figures: list[str]) -> pd.DataFrame:
    """Means over cells and layers: the best of many layers would look good by chance."""
    keys = ["model", "domain"]
    if len(rows.drop_duplicates(keys)) > MOST_ROWS:
        keys = ["model"]
    counts = rows.drop_duplicates(CELL).groupby(keys, sort=False).size().rename("cells")
    return counts.to_frame().join(rows.groupby(keys)[figures].mean()).reset_index()
