"""A subset's verdict in sentences, for the terminal, the card and the report."""

import json

from miaforge.validity.findings import END, START, Leak, Overlap
from miaforge.validity.verdict import FEWEST_GROUPS, FEWEST_ROWS, MARGIN, TEST_LEVEL, Judgement

BASELINE_WORDS: dict[str, str] = {
    "length": "length",
    "dates": "dates",
    "words": "words",
    "character_ngrams": "character n-grams",
    "rare_ngrams": "rare n-grams",
    "fluency": "fluency",
}
# Why the fluency baseline vouches for nothing, by its status.
FLUENCY_GAPS = {
    "unread": "The fluency model reads these texts too badly to judge them, as an English model "
    "does with code or other languages: choose one that knows them with --fluency-model.",
    "off": "Fluency was not checked, since the fluency model is set to none.",
    "unavailable": "Fluency was not checked, since the fluency model could not be loaded: "
    "choose another with --fluency-model.",
    "target": "Fluency was not checked, since the fluency model is the target or was trained from "
    "it: choose another with --fluency-model.",
}
OUTDATED = "An earlier method, with no fluency baseline, checked these rows."
_BOUNDS = f"{0.5 - MARGIN:g} to {0.5 + MARGIN:g}"


def summary(judgement: Judgement, with_fluency: bool = True) -> str:
    """Not `with_fluency` for an audit, which tests fluency itself."""
    findings, baseline = judgement.findings, judgement.baseline
    if judgement.is_outdated:
        return f"{OUTDATED} `miaforge check` gives a current verdict."
    if not baseline:
        return (
            f"Too few rows to check: each class needs {FEWEST_ROWS} rows in {FEWEST_GROUPS} "
            f"groups (near copies count as one), and there are {findings.members} members and "
            f"{findings.nonmembers} non-members in {findings.groups} groups"
            f"{_shared_texts(findings.overlap)}."
        )
    if judgement.verdict == "leaky":
        return (
            f"The classes can be told apart without the target model, by their "
            f"{BASELINE_WORDS[baseline]} ({_figure(judgement, baseline)})"
            f"{_shared_texts(findings.overlap)}. {_cause(judgement)}"
        )
    sentences = [_why_not_leaky(judgement, baseline)]
    if with_fluency:
        sentences.append(_fluency(judgement))
    return " ".join([*sentences, _reach(judgement)])


def overlap_summary(overlap: Overlap | None) -> str:
    if not overlap:
        return ""
    return (
        f"Texts in both classes: {overlap.texts_in_both_classes:,}. Repeated rows: "
        f"{overlap.repeated_rows:,}. On average {overlap.mean_share:.1%} of a non-member's "
        f"{overlap.ngram}-grams occur among the members; {overlap.above_80pct:,} of "
        f"{overlap.nonmembers_compared:,} share more than 80%."
    )


def describe(leak: Leak) -> str:
    """A noun phrase, with control characters written out."""
    if leak.kind == "length":
        return f"a length of {leak.feature}"
    if leak.kind == "year":
        return f"{'the year' if leak.feature.isdecimal() else 'a year of'} {leak.feature}"
    if leak.feature == "\n":
        return "a line break"
    text = leak.feature
    noun: str = "sequence" if leak.kind == "characters" else leak.kind
    if not text:
        return f"a withheld {noun}"
    if leak.kind == "characters" and (bare := text.strip(START + END)) != text:
        text, noun = bare, "opening" if text[0] == START else "ending"
    return f"the {noun} {json.dumps(text, ensure_ascii=not text.isprintable())}"


def _why_not_leaky(judgement: Judgement, best: str) -> str:
    """A sentence that names what decided a verdict of clean or inconclusive."""
    findings, baselines = judgement.findings, judgement.baselines
    shared = _shared_texts(findings.overlap)
    suspects = [
        name
        for name, baseline in baselines.items()
        if baseline.p_value < TEST_LEVEL and not judgement.is_lowered_by_matching(name)
    ]
    if suspects:
        likeliest = min(suspects, key=lambda name: baselines[name].p_value)
        return (
            f"The classes may differ in their {BASELINE_WORDS[likeliest]} "
            f"({_figure(judgement, likeliest)}){shared}. In a single subset that would be a "
            f"leak, but among {judgement.subsets:,} it could be luck."
        )
    best_figure = f"(best: {BASELINE_WORDS[best]}, {_figure(judgement, best)}){shared}"
    if judgement.verdict == "clean":
        return f"No blind baseline tells the classes apart {best_figure}."
    if judgement.blind_selection == "unjudged":
        return (
            f"These rows were chosen by their blind scores, so the same baselines cannot rule out "
            f"a leak {best_figure}. `miaforge balance` on their source has an independent judge."
        )
    if not judgement.may_be_clean:
        classifiers = findings.baselines
        widest = max(
            classifiers, key=lambda name: max(classifiers[name].high, 1 - classifiers[name].low)
        )
        sentence = (
            f"No leak was found, but one cannot be ruled out: the {BASELINE_WORDS[widest]} "
            f"baseline is not surely within {_BOUNDS} ({_figure(judgement, widest)}){shared}."
        )
        if judgement.is_lowered_by_matching(widest):
            sentence += " Balancing puts such cross-validated figures below chance."
        return sentence
    if findings.fluency and findings.fluency.status == "checked":
        return (
            "No leak was found, but one cannot be ruled out: the fluency baseline is not "
            f"surely within {_BOUNDS}{shared}."
        )
    return f"No classifier tells the classes apart {best_figure}, but fluency might."


def _fluency(judgement: Judgement) -> str:
    fluency = judgement.findings.fluency
    if fluency is None and judgement.may_be_clean:
        return "Fluency is not yet checked: `miaforge check` completes the verdict."
    if fluency is None:
        return "Fluency is not yet checked: `miaforge check --fluency-model M` would do so."
    if fluency.status != "checked":
        return FLUENCY_GAPS[fluency.status]
    return f"Fluency was checked with {fluency.model} ({_figure(judgement, 'fluency')})."


def _reach(judgement: Judgement) -> str:
    if judgement.detectable_auroc == 1:
        return "So few rows or groups could miss even a complete separation."
    return f"This many rows can detect a blind AUROC of {judgement.detectable_auroc:.2f} or more."


def _figure(judgement: Judgement, name: str) -> str:
    findings, baseline = judgement.findings, judgement.baselines[name]
    figure = f"AUROC {baseline.auroc:.3f}, 90% interval {baseline.low:.3f} to {baseline.high:.3f}"
    rows = findings.members + findings.nonmembers
    total = findings.sampled_from or rows
    if name == "fluency" and findings.fluency:
        rows, measures = findings.fluency.rows, findings.fluency.measures
        attack = next(attack for attack in measures if measures[attack] is baseline)
        figure = f"furthest from chance: {attack}, {figure}"
    return figure if rows == total else f"{figure}, on {rows:,} of {total:,} rows"


def _shared_texts(overlap: Overlap | None) -> str:
    """A clause for the end of a sentence, or nothing."""
    if overlap and (count := overlap.texts_in_both_classes):
        return f"; {count:,} {'text is' if count == 1 else 'texts are'} in both classes"
    if overlap and (count := overlap.above_80pct):
        return f"; {count:,} of the non-members mostly repeat members' text"
    return ""


def _cause(judgement: Judgement) -> str:
    """What a user could look for in a leaky subset."""
    fluency, leaks = judgement.findings.fluency, judgement.leaks
    is_reversed = (judgement.blind_auroc or 0) < 0.5
    if judgement.baseline == "fluency" and fluency:
        return (
            f"A small language model, {fluency.model}, finds the "
            f"{'non-members' if is_reversed else 'members'} easier to predict. Look for "
            "typos, formatting or editing that one class has more of."
        )
    if is_reversed:
        return (
            "A score below chance means that similar rows have opposite labels: give related "
            "rows one group. Rows that were chosen by their blind scores can score so too."
        )
    if not leaks:
        return "No single word or mark stands out: the difference is spread over many."
    years = [leak for leak in leaks[3:] if leak.kind == "year"]
    first, *others = *leaks[:3], *years[:1]
    clauses = [
        f"{describe(first)} is in {first.member_share:.0%} of members and "
        f"{first.nonmember_share:.0%} of non-members"
    ]
    clauses += [
        f"{describe(leak)} in {leak.member_share:.0%} and {leak.nonmember_share:.0%}"
        for leak in others
    ]
    sentence = "; ".join(clauses)
    return f"{sentence[0].upper()}{sentence[1:]}."
