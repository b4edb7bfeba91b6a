import io
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from synthetic import factors_of, normal, with_auroc, write_run

from miaforge import InputError, Run, analyses
from miaforge.evaluate.analyses.catalog import analyses_of
from miaforge.evaluate.analyses.labels import held_out, shuffled
from miaforge.evaluate.analyses.scores import Classes

MODELS = {"large": 2000, "small": 300}


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    """AUROCs that are set by the bin, from 0.40 to 0.60."""

    def scores(own, model):
        step = own["bin_low"] // 100
        return {
            "rising": with_auroc(0.9 if model == "control" else 0.4 + 0.05 * step),
            "falling": with_auroc(0.6 - 0.05 * step),
            "high": with_auroc(0.57 + 0.01 * step),
            "constant": np.zeros(200),
            "missing": np.full(200, np.nan),
            "rising[k=0.1]": with_auroc(1),
        }

    settings = {"rising": {"k": 0.2}, "rising[k=0.1]": {"k": 0.1}}
    folder = tmp_path_factory.mktemp("known") / "run"
    return write_run(folder, factors_of(bins=5), {**MODELS, "control": 1}, scores, settings)


@pytest.fixture(scope="module")
def chance(tmp_path_factory):
    """Scores of two unlike halves, whose labels are then shuffled."""
    random = np.random.default_rng(0)
    return write_run(
        tmp_path_factory.mktemp("chance") / "run",
        factors_of(("truncate", "relative"), ("wiki", "code"), 10, (1, 2, 3)),
        MODELS,
        lambda *_: {name: random.permutation(normal(random, 2)) for name in "abc"},
    )


def test_density_is_scotts_estimate_of_the_aurocs_as_they_are(known):
    table = analyses.density(known)
    own = table[table["level"] == "rising"]
    values = np.repeat([0.4, 0.45, 0.5, 0.55, 0.6], 2)
    bandwidth = values.std(ddof=1) * len(values) ** -0.2
    expected = stats.norm.pdf(own["auroc"].to_numpy()[:, None], values, bandwidth).mean(1)
    assert len(own) == 500
    assert own["density"].to_numpy() == pytest.approx(expected)  # no noise
    assert own["mean_auroc"].iloc[0] == pytest.approx(0.5)  # not folded
    assert " ".join(table["level"].unique()) == "rising falling high constant small large"


def test_shuffled_labels_give_the_density_of_chance(chance):
    own = analyses.density(chance).query("level == 'wiki'")
    assert np.trapezoid((own["density"] - own["chance"]).abs(), own["auroc"]) < 0.2
    assert own["density_sd"].max() > 0


def test_outliers_are_strictly_above_and_never_mirrored_cells(known):
    table = analyses.outliers(known.path).set_index(["attack", "model"])
    row = table.loc["rising", "small"]
    assert row[["cells", "outliers", "mirrored"]].tolist() == [5, 1, 1]
    assert row["max_auroc"] == pytest.approx(0.6)
    assert row["expected"] / 5 == pytest.approx(0.11, abs=0.002)
    assert table.loc[("high", "large"), "mean_auroc"] == pytest.approx(0.59)


def test_overlap_is_a_share_of_the_rows_outliers(known):
    table = analyses.outlier_overlap(known).set_index(["attack", "other"])
    assert table.loc[("rising", "high"), ["share", "jaccard", "chance"]].tolist() == [1, 0.2, 1]
    assert table.loc[("high", "rising"), "share"] == 0.2
    assert table.loc[("rising", "falling"), "share"] == 0
    assert table.loc["constant", "share"].isna().all()


def test_shuffled_labels_give_chance_everywhere(chance):
    found = {finding.name: finding.table for finding in analyses_of(chance)}
    counts = found["outliers"][["outliers", "expected", "mirrored"]].sum()
    assert counts.tolist() == pytest.approx([80] * 3, abs=25)
    pairs = found["outlier_overlap"].query("attack != other")
    assert pairs["share"].mean() == pytest.approx(pairs["chance"].mean(), abs=0.07)
    assert 0.015 < found["hypothesis_tests"]["share"].mean() < 0.065
    assert found["thresholds"]["accuracy"].mean() == pytest.approx(0.5, abs=0.01)
    moved = found["threshold_transfer"]
    assert (moved["tpr"] - moved["fpr"]).mean() == pytest.approx(0, abs=0.02)
    # Deciles of different bounds are matched by rank.
    assert set(moved.query("factor == 'domain'")["pairs"]) == {120}
    assert (found["correlations"]["rho"].abs() < found["correlations"]["chance"]).all()


def test_models_are_compared_on_the_attacks_that_they_share(tmp_path):
    def scores(factors, model):
        shared = {"loss": np.repeat([1, 0], 50), "zlib": with_auroc(0.6, 50)}
        if factors["bin_low"] == 0:
            shared["rare"] = np.zeros(100)
        return shared | ({"reference": with_auroc(0.1, 50)} if model == "large" else {})

    run = write_run(tmp_path / "run", factors_of(bins=9), MODELS, scores)
    by_model = analyses.density(run).query("factor == 'model'")
    assert by_model["mean_auroc"].tolist() == pytest.approx([(9 * 1.6 + 0.5) / 19] * 1000)
    table = analyses.threshold_transfer(run)
    squares = analyses.figure("threshold_transfer", table).axes[0].texts
    across = table.query("source == 'small' and target == 'large'")
    expected = np.average(across["geometric_mean"], weights=across["pairs"])
    assert {square.get_text() for square in squares} == {f"{expected:.2f}"}


def test_auroc_by_length_follows_each_attack(known):
    table = analyses.by_length(known).query("attack == 'rising' and model == 'small'")
    assert table["bin_low"].tolist() == [0, 100, 200, 300, 400]
    assert table["auroc"].tolist() == pytest.approx([0.4, 0.45, 0.5, 0.55, 0.6])


def test_the_limit_of_luck_holds_when_cells_share_their_texts(tmp_path):
    def outliers(number, shift):
        shared = normal(random, shift, 40)
        run = write_run(
            tmp_path / str(number),
            factors_of(bins=12),
            {"m": 1},
            lambda *_: {"loss": shared + random.normal(size=80)},
        )
        return analyses.outliers(run).iloc[0]

    random = np.random.default_rng(0)
    untrained = [outliers(number, 0) for number in range(40)]
    assert sum(row.outliers > row.luck_limit for row in untrained) <= 4
    assert sum(row.outliers > 2 * row.expected for row in untrained) > 4
    trained = outliers("trained", 1)
    assert trained.outliers > trained.luck_limit


def test_correlation_with_length(known):
    rho = analyses.correlations(known).set_index("attack")["rho"]
    assert rho[["rising", "falling"]].tolist() == pytest.approx([1, -1])
    assert np.isnan(rho["constant"])


@given(*[st.lists(st.integers(0, 6), min_size=1, max_size=12)] * 2)
def test_threshold_and_statistic_equal_the_plain_ones(members, others):
    def merit(t):
        return sum(score >= t for score in members) * sum(score < t for score in others), t

    classes = Classes(np.sort(members), np.sort(others))
    assert classes.best_threshold() == max(members + others, key=merit)
    gaps = [np.mean(classes.members <= t) - np.mean(classes.others <= t) for t in range(7)]
    assert classes.test()[0] == pytest.approx(np.abs(gaps).max())


@pytest.mark.parametrize(
    "sizes", [(50, 50), (50, 51), (50, 3000), (100, 150), (997, 1000), (2, 900)]
)
def test_the_shortcut_never_changes_a_verdict(sizes):
    members, others = ((np.arange(size) + 0.5) / size for size in sizes)
    for scaled in np.linspace(1.1, 1.6, 26):
        classes = Classes(members + scaled * sum(1 / size for size in sizes) ** 0.5, others)
        assert classes.test()[1] == (stats.ks_2samp(*classes).pvalue <= 0.05)


def test_the_test_is_scipys_on_cells_that_span_row_groups_and_lack_scores(tmp_path):
    random, passed = np.random.default_rng(1), []

    def scores(*_):
        values = np.round(normal(random, -0.35), 1)
        values[random.random(200) < 0.05] = np.nan
        passed.append(stats.ks_2samp(values[:100], values[100:], nan_policy="omit"))
        return {"first": np.full(200, np.nan), "loss": values}

    run = write_run(tmp_path / "run", factors_of(bins=30), {"m": 1}, scores, rows_at_once=150)
    [row] = analyses.hypothesis_tests(run).itertuples()
    assert 5 < row.passed == sum(result.pvalue <= 0.05 for result in passed) < 25
    assert row.mean_statistic == pytest.approx(np.mean([result.statistic for result in passed]))


def test_thresholds_transfer_between_models_but_not_to_a_shifted_domain(tmp_path):
    def scores(own, _):
        return {"loss": np.repeat([1, 0], 50) + 10 * (own["domain"] == "code")}

    run = write_run(tmp_path / "run", factors_of(domains=("wiki", "code")), MODELS, scores)
    table = analyses.thresholds(run)
    assert table["threshold"].tolist() == [1, 11, 1, 11]
    assert table[["held_out", "accuracy"]].drop_duplicates().to_numpy().tolist() == [[20, 1]]
    rates = analyses.threshold_transfer(run).set_index(["source", "target"])[["tpr", "fpr"]]
    assert rates.loc["wiki", "code"].tolist() == [1, 1]
    assert rates.loc["code", "wiki"].tolist() == [0, 0]
    assert rates.loc["small", "large"].tolist() == [1, 0]


def test_hold_outs_and_shuffles_keep_groups_whole():
    labels = np.array([1] * 30 + [0] * 30 + [0, 1] * 10)
    groups = np.concatenate([np.arange(60) // 3, 20 + np.arange(20) // 2])
    held = held_out(pa.table({"label": labels, "group": groups.astype(str)}), 0)
    assert not set(groups[held]) & set(groups[~held])
    assert 8 <= np.bincount(labels[held]).min() <= 12
    rows = shuffled(labels == 1, groups, 50, 0)
    assert set(rows.sum(1)) == {40}
    assert set(rows[:, :60].reshape(50, 20, 3).sum(2).flat) == {0, 3}
    assert (rows[:, 60::2] != rows[:, 61::2]).all()
    assert (rows == labels).mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("has_plain", [True, False])
def test_ablations_pass_through_the_usual_settings(tmp_path, has_plain):
    usual = {"samples": 20, "temperature": 1.0, "pool": "max"}
    changes = [("samples", 100, 0.8), ("samples", 5, 0.4), ("temperature", 0.4, 0.55)]
    changes += [("temperature", 1, 0.6), ("pool", "mean", 0.5)]
    settings = {f"cov[{key}={value}]": {**usual, key: value} for key, value, _ in changes}
    areas = {name: area for name, (*_, area) in zip(settings, changes, strict=True)}
    areas |= {"cov": 0.6, "loss": 0.7} if has_plain else {}
    run = write_run(
        tmp_path / "run",
        {"only": {}},
        {"m": None},
        lambda *_: {name: with_auroc(area) for name, area in areas.items()},
        {**settings, "cov": usual},
    )
    [finding] = analyses_of(run)
    curves = {
        setting: list(zip(own["value"], own["auroc"], strict=True))
        for setting, own in finding.table.groupby("setting")
    }
    assert curves["samples"] == [(5, 0.4), (20, 0.6), (100, 0.8)]
    assert curves["temperature"] == [(0.4, 0.55), (1, 0.6)]
    assert sorted(curves["pool"]) == [("max", 0.6), ("mean", 0.5)]
    assert finding.table["default"].sum() == 3 * has_plain
    assert finding.summary.set_index("Setting").loc["samples", "Best value"] == "100"
    assert len(finding.figure().axes) == 3


def test_ablations_of_shuffled_labels_are_flat(tmp_path):
    random, settings = np.random.default_rng(2), {"a": {"k": 1}, "a[k=2]": {"k": 2}}

    def scores(*_):
        return {name: random.permutation(normal(random, 2)) for name in settings}

    run = write_run(tmp_path / "run", factors_of(bins=30), {"m": 1}, scores, settings)
    assert analyses.ablations(run)["auroc"].tolist() == pytest.approx([0.5, 0.5], abs=0.02)


def test_findings_are_the_public_tables_and_draw_names_as_text(tmp_path):
    random, odd = np.random.default_rng(3), r"_$\frac{$"

    def scores(own, model):
        sometimes = np.nan if model == odd or own["domain"] == odd else 1
        return {
            odd: normal(random, 1, 10),
            "flat": np.zeros(20),
            "b": normal(random, 0, 10) * sometimes,
        }

    factors = factors_of(("truncate", odd), ("wiki", odd), 3)
    run = write_run(tmp_path / "run", factors, {odd: 1, "m": 2}, scores)
    findings = analyses_of(run)
    assert len(findings) == 8
    for finding in findings:
        assert finding.table.equals(getattr(analyses, finding.name)(run))
        assert 0 < len(finding.summary) <= 30
        finding.figure().draw_without_rendering()


@pytest.mark.parametrize("value", [0.0, np.nan])
@pytest.mark.parametrize("groups", [None, ["one"] * 4])
def test_runs_without_factors_or_information_do_not_crash(tmp_path, value, groups):
    run = write_run(
        tmp_path / "run",
        {f"s{number}": {} for number in range(10)},
        {"m": None},
        lambda *_: {name: np.full(4, value) for name in ("a", "b", "a[k=1]")},
        groups=groups,
    )
    run = Run(run.path, {"files": run.info["files"]})
    findings = analyses_of(run)
    assert bool(findings) == (value == 0)
    for finding in findings:
        finding.figure().savefig(io.BytesIO(), dpi=20)
    for name in ("correlations", "threshold_transfer", "ablations"):
        assert getattr(analyses, name)(run).empty
    for name in ("density", "outliers", "outlier_overlap", "thresholds", "hypothesis_tests"):
        assert getattr(analyses, name)(run).empty == (value != 0)


def test_a_small_run_imports_nothing_heavy(tmp_path):
    run = write_run(tmp_path / "run", {"s": {}}, MODELS, lambda *_: {"loss": with_auroc(0.6)})
    code = (
        "import sys, miaforge, miaforge.evaluate.analyses.catalog as catalog;"
        "assert catalog.analyses_of(miaforge.load_run(sys.argv[1])) == [];"
        "assert not {'scipy', 'matplotlib', 'pandas'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, run.path]).returncode == 0


def test_bad_requests_name_their_cause(known):
    with pytest.raises(InputError, match="probe was not measured"):
        analyses.probe(known)
    with pytest.raises(InputError, match="labelled"):
        analyses.outliers(Run(known.path, {"files": []}))
    with pytest.raises(InputError, match="not 55"):
        analyses.outliers(known, above=55)
    with pytest.raises(InputError, match="did you mean 'outliers'"):
        analyses.figure("outlier", known.metrics)
    with pytest.raises(InputError, match="lacks the column"):
        analyses.figure("density", known.metrics)
