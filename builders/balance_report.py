"""The outcome of balancing, and what the manifest, the terminal and the card say of it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from miaforge.core.figures import add_table
from miaforge.core.manifest import Provenance
from miaforge.core.roc import Auroc, Mask


@dataclass(frozen=True)
class Balanced:
    kept: Mask  # in the order of the table
    languages: Counter[str]  # candidates that went for a language of one class only
    surplus: int  # and those that went for lack of a counterpart
    beyond_limit: int  # or for the limit on the size of a class
    matched: bool  # False if the rows showed no leak to begin with
    before: Auroc  # the judge's, on the candidates
    after: Auroc  # and on the rows that were kept


def record_balancing(provenance: Provenance, subsets: Mapping[str, Balanced]) -> None:
    """Add the drops, and the judge's figures for the terminal and the card."""
    lines, drops = [], Counter(provenance.drops)
    for name, done in subsets.items():
        drops["in a language or script of one class only"] += done.languages.total()
        drops["no counterpart of like blind score"] += done.surplus
        drops["beyond the class size"] += done.beyond_limit
        kept, (low, high) = int(done.kept.sum()), done.after.interval()
        aurocs = f"{done.before.value:.3f}", f"{done.after.value:.3f}", f"{low:.3f} to {high:.3f}"
        dropped = done.languages.total() + done.surplus + done.beyond_limit
        lines.append([name, kept + dropped, kept, *aurocs])
    provenance.drops = drops
    provenance.details["blind_auroc"] = {
        name: round(done.after.value, 4) for name, done in subsets.items()
    }
    header = ["Subset", "Rows", "Kept", "Blind AUROC before", "Blind AUROC after", "95% interval"]
    add_table(provenance, "Balancing", header, lines)
    if languages := sum((done.languages for done in subsets.values()), Counter[str]()):
        provenance.notes.append(describe_languages(languages))
    if aurocs_after := [done.after.value for done in subsets.values() if done.matched]:
        provenance.notes.append(
            f"After matching, the blind AUROC is {'at most ' if len(aurocs_after) > 1 else ''}"
            f"{max(aurocs_after):.3f}, by classifiers that learnt from rows which took no part in "
            "the choice. Cite this figure: cross-validation on the chosen rows comes out too low."
        )
    if unmatched := [name for name, done in subsets.items() if not done.matched]:
        which = f" in {', '.join(unmatched)}" if len(subsets) > 1 else ""
        provenance.notes.append(
            f"The classifiers found no leak{which}, so no rows were matched on blind scores. "
            "The interval shows how large a leak these rows leave possible."
        )


def describe_languages(languages: Counter[str]) -> str:
    counts = ", ".join(f"{count:,} in {name}" for name, count in languages.most_common(5))
    more = f", and {len(languages) - 5} more such" if len(languages) > 5 else ""
    return f"Rows in a language or script that only one class has were dropped: {counts}{more}."
