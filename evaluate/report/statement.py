"""The words that open the page."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from miaforge.core.epsilon import COINS_NEED_NO_CHECK
from miaforge.core.phrases import counted, with_and
from miaforge.core.runs import VOUCHED, Run
from miaforge.evaluate.report.judging import JointTests, lacks_many_rows, strength
from miaforge.evaluate.report.results import Result
from miaforge.evaluate.report.text import listed, printable, shown
from miaforge.validity.summaries import FLUENCY_GAPS, OUTDATED
from miaforge.validity.verdict import FEWEST_GROUPS, FEWEST_ROWS

Where = Callable[[Result], str]
_POWER_Z = 0.8416  # four times in five
WEAK_AUROC = 0.6
_DOUBTS = {
    "blind": "It is not clearly above a classifier that never sees the model (AUROC {blind}).",
    "fluency": "It is not clearly above what fluency could explain: a small language model reaches "
    "AUROC {fluency}, and a better one may get twice as far from chance.",
    "no fluency": "{fluency_gap}",
    "matched": "Among rows that the blind classifier scores alike, it is not clearly above chance.",
    "control": "It is not clearly above the control, a model that saw neither class ({control}).",
    "leak": "The classes can be told apart without the target, and an attack may pick up more of "
    "that difference than the blind baselines do.",
    "shift": "The control is not at chance on these rows, so the classes differ in themselves.",
    "labels": "The labels are not known to hold for this model: it may have seen both classes, or "
    "neither. If you know that they hold, pass --labels-hold.",
    "unchecked": "No blind baseline could be measured on these rows.",
    "missing": "So many rows have no score that they could account for the result.",
    "fitted": "This attack learns from the labels, so it may have learnt how the two classes of "
    "texts differ. To tell, fit it on a model that saw neither class too, with --control.",
}
# The first doubt in this order ends the headline.
_BUTS = {
    "leak": "the benchmark leaks",
    "shift": "the control is not at chance either",
    "control": "not clearly above the control",
    "blind": "not clearly above the blind baseline",
    "fluency": "not clearly above the fluency baseline",
    "labels": "the labels may not hold for this model",
    "missing": "too many rows have no score",
    "unchecked": "there is no blind baseline",
    "no fluency": "a difference in fluency is not ruled out",
    "fitted": "only for an attack that learns from the labels",
}
_FLUENCY_GAPS = {
    **FLUENCY_GAPS,
    "unread": f"{FLUENCY_GAPS['unread']} A --control that saw neither class serves too.",
    "outdated": "This run is older than the fluency baseline: evaluate it again, with --force.",
}


@dataclass(frozen=True)
class Statement:
    standing: str
    headline: str
    sentences: list[str]
    cautions: list[str] = field(default_factory=list)


UNLABELLED = Statement(
    "untested",
    "Scores only: the rows have no labels",
    [
        "Without known members and non-members, no attack's accuracy can be measured. A higher "
        "score is more like a member, but easy or common text also scores high, so no score shows "
        "that its row was trained on. To test a set of documents, use miaforge audit."
    ],
)


def attack_statement(targets: JointTests, controls: JointTests, where: Where) -> Statement:
    cautions = [*_reversals(targets, where), *_control(controls, where), *_rows(targets, where)]
    for standing in ("signal", "doubtful", "explained"):
        if found := targets.having(standing):
            best = max(found, key=strength)
            headline = _headline(best, targets)
            return Statement(standing, headline, list(_found(best, targets, where)), cautions)
    tested = targets.having("chance", "reversed")
    reach = detectable_auroc(targets)
    if not tested or reach >= 1:
        need = (
            f"A test needs at least {FEWEST_ROWS} scored rows in {FEWEST_GROUPS} groups for each "
            "class, and more if many attacks are tried. These rows could miss even a perfect "
            "attack, so the figures below support no conclusion."
        )
        return Statement("untested", "Too few scored rows to tell", [need], cautions)
    best = max(tested, key=lambda result: result.auroc.value)
    sentences = [f"The most accurate attack is {_figure(best, where)}, where 0.5 is chance."]
    if best.standing == "chance":
        tries = f"as the best of {_tries(targets)}" if len(tested) > 1 else "with so many rows"
        sentences.append(f"That is within what luck gives {tries}.")
    sentences.append("This does not show that the members were not trained on.")
    if reach > 0.5:
        sentences.append(f"A typical test here would detect an AUROC of {reach:.2f} or more.")
    return Statement("chance", "No evidence of a membership signal", sentences, cautions)


def detectable_auroc(targets: JointTests) -> float:
    """What the median test among those at chance would detect; 0.5 if their scores are all tied."""
    tested = targets.having("chance", "reversed")
    leads = [
        (targets.z(result) + _POWER_Z) * result.error for result in tested if result.error > 1e-12
    ]
    return 0.5 + sorted(leads)[len(leads) // 2] if leads else 0.5


def _headline(best: Result, targets: JointTests) -> str:
    if best.standing == "signal":
        cells = [result for result in targets.results if result.subset is not None]
        everywhere = {result.cell for result in cells}
        found = {result.cell for result in cells if result.standing == "signal"}
        weak = all(result.auroc.value < WEAK_AUROC for result in targets.having("signal"))
        headline = f"The attacks find a {'weak membership' if weak else 'membership'} signal"
        if len(everywhere) <= 1:
            return headline
        if found:
            return f"{headline} in {len(found):,} of {len(everywhere):,} cells"
        return f"{headline} on average"
    if best.standing == "explained" and "leak" in best.doubts:
        return "No evidence of membership: the benchmark leaks"
    opening = "Above chance" if best.standing == "explained" else "The classes separate"
    return f"{opening}, but {next(words for key, words in _BUTS.items() if key in best.doubts)}"


def _found(best: Result, targets: JointTests, where: Where) -> Iterator[str]:
    yield f"The most accurate attack is {_figure(best, where)}, where 0.5 is chance."
    if len(targets.results) > 1 and best.standing != "explained":
        floor = math.floor(100 * targets.floor(best)) / 100
        yield f"Even allowing for having picked it from {_tries(targets)}, it is above {floor:.2f}."
    figures = {
        "blind": shown(best.blind),
        "fluency": shown(best.fluency),
        "fluency_gap": _FLUENCY_GAPS.get(best.fluency_status, "Fluency was not checked."),
        "control": shown(best.control and best.control.auroc.value),
    }
    if best.has_coins:
        yield "The labels are fair coins, so nothing but training explains it."
    elif best.standing != "explained" and "unchecked" not in best.doubts:
        beaten = [f"the blind baseline ({figures['blind']})"]
        if best.fluency_status == "checked" and figures["fluency"]:
            beaten.append(f"the fluency baseline ({figures['fluency']})")
        if best.control:
            beaten.append(f"the control ({figures['control']})")
        yield f"It beats {with_and(beaten)}."
    yield from (_DOUBTS[doubt].format(**figures) for doubt in best.doubts)
    if best.standing != "signal":
        yield "So it does not establish that the model remembers its training data."
        return
    if len(targets.results) > 1:
        kinds = Counter(
            "means" if result.subset is None else "results" for result in targets.results
        )
        means = sum(result.subset is None for result in targets.having("signal"))
        passed = {"means": means, "results": len(targets.having("signal")) - means}
        shares = (f"{passed[kind]:,} of {count:,} {kind}" for kind, count in sorted(kinds.items()))
        yield f"In all, this standard is met by {' and '.join(shares)}."
    if not best.labels_hold:
        yield "This takes the file's labels as true for the model."
    if best.labels_hold == VOUCHED:
        yield "That the labels hold for the model is the user's word."


def _figure(result: Result, where: Where) -> str:
    value, low, high = map(shown, result.auroc)
    interval = f" (95% interval {low} to {high})" if low else ""
    return f"“{printable(result.attack)}”{where(result)}, with AUROC {value}{interval}"


def _tries(family: JointTests) -> str:
    return counted(len(family.results) - len(family.having("untested")), "test")


def _reversals(targets: JointTests, where: Where) -> Iterator[str]:
    if found := targets.having("reversed"):
        worst = min(found, key=lambda result: result.lead)
        yield (
            f"Below chance by more than luck: {counted(len(found), 'result')}, such as "
            f"{_figure(worst, where)}. Non-members look more familiar there, which points to a "
            "difference between the classes or to swapped labels. No sign is flipped."
        )


def _control(controls: JointTests, where: Where) -> Iterator[str]:
    if found := controls.having("signal", "reversed"):
        worst = max(found, key=lambda result: abs(result.lead))
        yield f"The control saw neither class, yet is not at chance with {_figure(worst, where)}."


def _rows(targets: JointTests, where: Where) -> Iterator[str]:
    cells = [result for result in targets.results if result.subset is not None]
    if unknown := [result.model for result in cells if result.labels_hold == "not known"]:
        yield f"The labels are not known to hold for {listed(unknown)}."
    if sparse := list(filter(lacks_many_rows, cells)):
        worst = min(sparse, key=lambda result: min(result.kept))
        members, others = (f"{1 - share:.0%}" for share in worst.kept)
        refused = ""
        if any(worst.refused):
            refused = " Replies were refused or filtered for {:,} and {:,} of them."
        attacks = listed(result.attack for result in sparse)
        yield (
            f"Many rows have no score under {attacks}. At worst, "
            f"{printable(worst.attack)}{where(worst)} lacks {members} of members and {others} of "
            f"non-members.{refused.format(*worst.refused)} "
            "Its figures describe only the other rows."
        )
    if 0 < (few := sum(result.standing == "untested" for result in cells)) < len(cells):
        yield f"With too few rows to test: {few:,} of {len(cells):,} results."


def failures(runs: Sequence[Run]) -> list[str]:
    failed = sum(len((run.info.get("study") or {}).get("failed", ())) for run in runs)
    return [f"The study is incomplete: {counted(failed, 'part')} failed."] if failed else []


def validity(runs: Sequence[Run], results: Sequence[Result]) -> tuple[str, str] | None:
    """The worst verdict of any subset, and its reasons."""
    if results and all(result.has_coins for result in results):
        return "not needed", COINS_NEED_NO_CHECK
    # A subset that several runs scored counts once for each verdict that they gave it.
    distinct: dict[object, Result] = {}
    for result in results:
        if result.subset is not None and not result.has_coins:
            rows = result.inputs[0] if result.inputs else result.run
            distinct.setdefault((result.subset, rows, result.verdict), result)
    verdicts = {(result.run, result.subset): result.verdict for result in distinct.values()}
    counts = Counter(verdicts.values())
    present = [verdict for verdict in ("leaky", "inconclusive", "clean") if counts[verdict]]
    if not present:
        return None
    run, subset = next(key for key, verdict in verdicts.items() if verdict == present[0])
    summary = (runs[run].info.get("validity") or {}).get(subset, {}).get("summary", "")
    if any(result.run == run and result.fluency_status == "outdated" for result in results):
        summary = f"{OUTDATED} It found: {summary}"
    if len(verdicts) == 1:
        return present[0], summary
    tally = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in present)
    name = f"run {run + 1}" if subset == "default" and len(runs) > 1 else printable(subset)
    example = f" For example, in {name}: {summary}" if summary else ""
    if len(present) == 1:
        return present[0], f"All {len(verdicts):,} subsets are {present[0]}.{example}"
    word = "partly leaky" if counts["leaky"] else present[0]
    return word, f"Of {len(verdicts):,} subsets: {tally}.{example}"
