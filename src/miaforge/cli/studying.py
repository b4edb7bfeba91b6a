"""miaforge study"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

import miaforge
from miaforge.cli.costs import AFTER_DRY_RUN, money, skipped_lines
from miaforge.cli.deriving import command_for
from miaforge.cli.printing import figure_or_dash, print_table
from miaforge.cli.results import print_answer, print_ending
from miaforge.core.declaring import declared_in
from miaforge.core.errors import InputError, MiaforgeError, printable
from miaforge.core.phrases import counted

if TYPE_CHECKING:
    import pandas as pd

    from miaforge.core.runs import Run
    from miaforge.evaluate.study.cost import StudyPlan

_MAX_ATTACKS = 40


@command_for(lambda: miaforge.run_study, "output")
def study(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only print cells, tokens and an estimated time.")
    ] = False,
    **options: Any,
) -> None:
    """Run benchmarks x models x attacks x settings into one run folder."""
    if dry_run:
        from miaforge.commands.study import PlanOptions

        planning = {option.name: options[option.name] for option in declared_in(PlanOptions)}
        _print_plan(miaforge.plan_study(**planning))
        print(AFTER_DRY_RUN)
        return
    if options["output"] is None:
        raise InputError("study needs -o, the run folder to write, or --dry-run")
    run = miaforge.run_study(**options)
    _print_study(run)
    if failed := run.info["study"]["failed"]:
        raise MiaforgeError(
            f"{len(failed):,} of the study's parts failed; the same command tries only those again"
        )


def _print_study(run: "Run") -> None:
    facts, metrics = run.info["study"], run.metrics
    cells = metrics.drop_duplicates(["subset", "model"])
    print_answer(run)
    print(printable(f"{facts['name']}: {len(cells):,} of {facts['cells']:,} cells."))
    # Means compare only if they are over the same subsets.
    subsets = metrics.groupby(["attack", "model"])["subset"].transform(_as_one_key)
    for _, rows in metrics.groupby(subsets, sort=False):
        _print_means(rows)
    _print_omissions(run.info["skipped_attacks"], facts["failed"], "Failed")
    print_ending(run)


def _as_one_key(names: Sequence[str]) -> int:
    return hash(frozenset(names))


def _print_means(metrics: "pd.DataFrame") -> None:
    attacks, models = metrics["attack"].unique(), metrics["model"].unique()
    means = metrics.groupby(["attack", "model"])["auroc"].mean().to_dict()
    blind = metrics.groupby("model")["blind_auroc"].mean()
    rows = [
        [attack, *(means.get((attack, model)) for model in models)]
        for attack in attacks[:_MAX_ATTACKS]
    ]
    rows.append(["blind baseline", *blind[models]])
    subsets = metrics["subset"].unique()
    if len(subsets) == 1:
        print(f"AUROC on {printable(subsets[0])}:")
    else:
        print(f"Mean AUROC over {len(subsets):,} subsets:")
    shown = ([name, *map(figure_or_dash, aurocs)] for name, *aurocs in rows)
    print_table(["Attack", *models], shown)
    if len(attacks) > _MAX_ATTACKS:
        print(f"... and {len(attacks) - _MAX_ATTACKS} more attacks, in metrics.csv")


def _print_plan(plan: "StudyPlan") -> None:
    cells = counted(plan.cells, "cell")
    print(printable(f"{plan.name}: {cells}; tokens to compute with an empty cache"))
    header = ["Model", "Parameters", "Cells", "Attacks", "Tokens before sharing", "After sharing"]
    rows = [
        [
            *(model.model, model.parameters or "-", model.cells, model.attacks),
            *(model.tokens_before, model.tokens_after, model.new_tokens, _duration(model.seconds)),
        ]
        for model in plan.models
    ]
    print_table([*header, "Sampled (at most)", "Time"], rows)
    print(
        f"{plan.tokens_before:,} tokens cell by cell, and {plan.tokens_after:,} after sharing: "
        f"{plan.tokens_before / max(plan.tokens_after, 1):.2f}x fewer."
    )
    if plan.counted_share < 1:
        print(f"The counts are scaled up from a sample of {plan.counted_share:.2%} of the text.")
    if plan.matrix_rate:
        print(
            f"Estimated time: {_duration(plan.seconds)} on one worker, from 2 x parameters x "
            f"tokens at {plan.matrix_rate / 1e9:,.0f} GFLOP/s,\nthe matrix rate just measured on "
            f"this machine's {plan.device}. Sampling runs below that rate.\nLoading, helper "
            f"models, metrics and the measurements on {plan.measured_cells:,} cells come on top."
        )
    for model in plan.models:
        if model.placement:
            print(printable(model.placement))
        if model.price is not None:
            print(printable(f"{model.model} costs at most {money(model.price)}."))
    _print_omissions(plan.skipped, plan.failed, "Would fail")


def _print_omissions(skipped: dict[str, str], failed: Sequence[dict[str, str]], verb: str) -> None:
    for line in skipped_lines(skipped):
        print(line)
    attacks: dict[tuple[str, ...], list[str]] = {}
    for failure in failed:
        key = failure["model"], failure["benchmark"], failure["error"]
        attacks.setdefault(key, []).append(failure["attack"])
    for (model, benchmark, error), names in attacks.items():
        named = ", ".join(names) if len(names) <= 4 else f"{len(names)} attacks"
        print(printable(f"{verb}: {named} for {model} on {benchmark}: {error}"))


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.1f} s"
