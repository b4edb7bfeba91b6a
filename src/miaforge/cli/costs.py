"""A dry run's figures on the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from miaforge.cli.printing import print_table
from miaforge.core.errors import printable

if TYPE_CHECKING:
    from miaforge.evaluate.scoring.cost import Cost

AFTER_DRY_RUN = "Next: the same command without --dry-run, and with -o for the run folder"
_COLUMNS = {
    "target_tokens": "Target",
    "reference_tokens": "Reference",
    "masked_model_tokens": "Masked model (estimate)",
    "shadow_trained_tokens": "Shadows train on",
    "shadow_scored_tokens": "Shadows score",
    "requests": "Requests",
    "samples": "Samples",
    "prompt_tokens": "Prompt tokens",
    "new_tokens": "New tokens (at most)",
    "paraphraser_tokens": "Paraphraser (at most)",
}


def money(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 1 else f"{amount:.4f}"


def skipped_lines(lacks: Mapping[str, str]) -> Iterator[str]:
    for lack in dict.fromkeys(lacks.values()):
        attacks = [attack for attack, reason in lacks.items() if reason == lack]
        subject = "each" if len(attacks) > 1 else "it"
        yield printable(f"Skipped {', '.join(attacks)}: {subject} {lack}.")


def print_costs(costs: Sequence["Cost"]) -> None:
    for model, of_model in groupby(costs, lambda cost: cost.model):
        listed = list(of_model)
        total = listed[-1]
        print(f"{model}: {total.rows:,} rows; tokens to compute with an empty cache")
        shown = [name for name in _COLUMNS if getattr(total, name)]
        rows = [[cost.attack, *(getattr(cost, name) for name in shown)] for cost in listed]
        header = ["Attack", *(_COLUMNS[name] for name in shown)]
        if total.price is not None:
            header.append("Cost (at most)")
            rows = [[*row, money(cost.price or 0)] for row, cost in zip(rows, listed, strict=True)]
        print_table(header, rows)
        if total.price_one_by_one and total.price_one_by_one != total.price:
            print(
                "A server that gives one sample a request bills the prompt for each: "
                f"{money(total.price_one_by_one)} in all."
            )
        notes = total.placement, *skipped_lines(total.skipped), total.length_estimate
        for note in filter(None, notes):
            print(note)
