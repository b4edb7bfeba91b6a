"""A card's title and history: every build and curation step that led to the rows."""

import json
from collections import defaultdict
from collections.abc import Callable

from miaforge.cards.markdown import escape, long_table
from miaforge.core.credits import About
from miaforge.core.figures import stored_tables
from miaforge.core.history import step_notes, step_summaries
from miaforge.core.manifest import OVERLAP_CORPUS, Manifest
from miaforge.core.phrases import counted, with_and

Describer = Callable[[Manifest], About]

_MOST_NAMES_IN_A_TITLE = 3


def title(manifest: Manifest, about: Describer) -> str:
    """As in "TÜLU Mix, filtered and balanced". It is plain text, and may hold a user's words."""
    builds, steps = [], []
    for step in manifest.history:
        name = _name(step, about(step))
        # A step that was given a plain file is where that history starts.
        if step.parents:
            steps.append(name)
        elif name[:1].islower():
            builds.append(f"Labelled rows{_origin(step)}")
            steps.append(name)
        else:
            builds.append(name)
    builds, steps = list(dict.fromkeys(builds)), list(dict.fromkeys(steps))
    if len(builds) > _MOST_NAMES_IN_A_TITLE:
        builds = [builds[0], f"{len(builds) - 1} other benchmarks"]
    return ", ".join(filter(None, [" + ".join(builds), with_and(steps)]))


def _name(step: Manifest, about: About) -> str:
    """A recipe that no paper names is told apart by its source."""
    is_general = not step.parents and not about.papers and about.title[:1].isupper()
    return about.title + _origin(step) if is_general else about.title


def _origin(step: Manifest) -> str:
    sources = (source for source in step.sources if source.role != OVERLAP_CORPUS)
    names = {source.repo or source.name for source in sources}
    return f" ({names.pop()})" if len(names) == 1 else ""


def notes(manifest: Manifest) -> list[str]:
    """Each note says which step it describes, since later steps change the rows."""
    steps = manifest.history
    if len(steps) == 1:
        return list(map(escape, manifest.notes))
    numbers = defaultdict(list)
    for number, step in enumerate(steps, 1):
        for note in step_notes(step):
            numbers[note].append(str(number))
    lines = (f"- {_steps(found).capitalize()}: {escape(note)}" for note, found in numbers.items())
    return ["Notes from the steps of its [history](#history):", "\n".join(lines)] if numbers else []


def _steps(numbers: list[str]) -> str:
    return f"{'steps' if len(numbers) > 1 else 'step'} {with_and(numbers)}"


def history(manifest: Manifest, about: Describer) -> list[str]:
    """Oldest first, each step with its settings, what it dropped, and its own tables."""
    steps = manifest.history
    blocks = []
    for number, (step, summary) in enumerate(zip(steps, step_summaries(manifest), strict=True), 1):
        words = about(step)
        name = _name(step, words)
        heading = escape(name[:1].upper() + name[1:])
        inputs = list(map(str, summary["inputs"]))
        origin = f" from {_steps(inputs)}" if inputs else ""
        blocks += [
            f"### {number}. {heading}" if len(steps) > 1 else "",
            f"{words.summary} Made{origin} by miaforge {escape(step.miaforge_version)} "
            f"({escape(step.builder)}): {counted(summary['rows'], 'row')} in "
            f"{counted(len(step.subsets), 'subset')}.".lstrip(),
            long_table(["Setting", "Value"], _settings(step)),
            long_table(["Dropped because", "Count"], _drops(step)),
        ]
        for caption, header, rows in stored_tables(step):
            blocks += [f"**{escape(caption)}**", long_table(header, rows)]
    return blocks


def _settings(step: Manifest) -> list[tuple[str, str]]:
    """Those that were not left unset, as a rebuild would read them: a tuple is a list."""
    stored = json.loads(json.dumps(step.parameters))
    return [
        (name, _spelt(value))
        for name, value in stored.items()
        if value is not None and value != [] and value != {}
    ]


def _spelt(value: object) -> str:
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        return ", ".join(map(_spelt, value))
    if isinstance(value, dict) and all(isinstance(item, float) for item in value.values()):
        return ", ".join(f"{name}={share:g}" for name, share in value.items())
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _drops(step: Manifest) -> list[tuple[str, str]]:
    drops = sorted(step.step_drops.items(), key=lambda item: -item[1])
    if len(drops) > 1:
        drops.append(("In all", sum(count for _, count in drops)))
    return [(reason, f"{count:,}") for reason, count in drops]
