"""A benchmark's README.md: the metadata that makes it a Hub dataset, and what it holds."""

import re
from pathlib import Path
from typing import Any

import yaml

from miaforge.cards.citations import citations
from miaforge.cards.evidence import Checks, attack_results, validity, verdicts
from miaforge.cards.lineage import Describer, history, notes, title
from miaforge.cards.markdown import escape, figure, long_table, section
from miaforge.cards.plots import LENGTH_PLOT, MOST_PANELS, length_plot
from miaforge.cards.results import recorded_results
from miaforge.cards.sample_rows import sample_rows
from miaforge.cards.usage import columns, usage
from miaforge.core.benchmark import data_file
from miaforge.core.manifest import Manifest
from miaforge.core.output import atomic_file
from miaforge.core.phrases import counted
from miaforge.core.withheld import text_sha256
from miaforge.validity.check import recorded_checks

CARD = "README.md"
_SIZES = ["n<1K", "1K<n<10K", "10K<n<100K", "100K<n<1M", "1M<n<10M", "10M<n<100M"]


def write_card(folder: Path, manifest: Manifest, about: Describer) -> None:
    """Derive the card and its plot from the manifest, and the rows, checks and results beside it.

    `about` gives the words for each step of the benchmark's history.
    """
    checks = recorded_checks(folder, manifest)
    results = recorded_results(folder, manifest)
    name = title(manifest, about)
    version = f", version {manifest.published.version}" if manifest.published else ""
    sections = [
        f"---\n{_yaml(_metadata(manifest, name))}---",
        f"# {escape(name)}{version}",
        *_introduction(manifest, about, checks),
        section("What the labels mean", *_scope(manifest), *notes(manifest)),
        section("Sample rows", *sample_rows(folder, manifest)),
        section("Validity", *validity(checks)),
        section("Attack results", *attack_results(results)),
        section("Use", *usage(manifest)),
        section("Subsets and columns", _subsets(manifest, checks), *columns(folder, manifest)),
        section("Lengths", *_write_plot(folder, checks)),
        section("History", *history(manifest, about)),
        section("Sources and licences", *_sources(manifest)),
        section("Citation", *citations(manifest, about)),
    ]
    (folder / CARD).write_bytes(_sealed("\n\n".join(filter(None, sections))).encode())


def keep_edited_card(folder: Path) -> None:
    """Before a card is replaced: what someone wrote into it stays, as README.<hash>.md."""
    text = _read_card(folder) if not (folder / CARD).is_symlink() else ""
    if text and text != _sealed(text.rpartition("\n\n")[0]):
        with atomic_file(folder / f"README.{text_sha256(text)[:8]}.md") as copy:
            copy.write_bytes((folder / CARD).read_bytes())


def lists_subsets(folder: Path, manifest: Manifest) -> bool:
    """Whether the card leads `datasets` to the manifest's files. Its YAML may be hostile."""
    header = _read_card(folder).partition("\n---")[0] + "\n"
    configs = re.findall(r"^\W?configs.*\n(?:[-\s].*\n)*", header, re.MULTILINE)
    return configs == [_yaml({"configs": _configs(manifest)})]


def _read_card(folder: Path) -> str:
    file = folder / CARD
    return file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""


def _sealed(text: str) -> str:
    return f"{text}\n\n<!-- written by miaforge: {text_sha256(text)[:16]} -->\n"


def _yaml(value: object) -> str:
    return yaml.dump(value, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False)


def _row_count(manifest: Manifest) -> int:
    return sum(record.members + record.nonmembers for record in manifest.subsets.values())


def _configs(manifest: Manifest) -> list[dict[str, Any]]:
    return [
        {
            "config_name": name,
            "data_files": [
                {"split": split, "path": data_file(name, split)}
                for split in (["test", "reserve"] if record.reserve else ["test"])
            ],
        }
        for name, record in manifest.subsets.items()
    ]


def _metadata(manifest: Manifest, name: str) -> dict[str, Any]:
    digits = len(str(_row_count(manifest)))
    return {
        "pretty_name": " ".join(name.split()),
        "license": manifest.license,
        "task_categories": ["text-classification"],
        "size_categories": [_SIZES[min(max(digits - 3, 0), len(_SIZES) - 1)]],
        "tags": ["membership-inference", "miaforge"],
        "configs": _configs(manifest),
    }


def _introduction(manifest: Manifest, about: Describer, checks: Checks) -> list[str]:
    members = sum(record.members for record in manifest.subsets.values())
    nonmembers = _row_count(manifest) - members
    size = f"{counted(members, 'member')} and {counted(nonmembers, 'non-member')}"
    if len(manifest.subsets) > 1:
        size += f" in {len(manifest.subsets):,} subsets"
    builds = (about(step).summary for step in manifest.history if not step.parents)
    return [
        " ".join(dict.fromkeys(filter(None, builds))),
        "This membership-inference benchmark tests whether an attack can tell the texts that a "
        f"language model was trained on (members) from others. It has {size}. "
        f"[Validity](#validity): **{verdicts(checks)}**.",
    ]


def _scope(manifest: Manifest) -> list[str]:
    scope = manifest.labels_hold_for
    lines = [scope.statement]
    if scope.models:
        lines.append(f"The labels hold for: {', '.join(scope.models)}.")
    if scope.except_subsets:
        lines.append(f"They do not hold in these subsets: {', '.join(scope.except_subsets)}.")
    if manifest.withheld:
        lines.insert(0, "This copy has no text: a row has the SHA-256 of its text instead.")
    return list(map(escape, lines))


def _write_plot(folder: Path, checks: Checks) -> list[str]:
    """Draw the lengths, and return the card's lines about them."""
    found = {name: check.findings.lengths for name, check in checks.items()}
    lengths = {name: histogram for name, histogram in found.items() if histogram}
    if not lengths:
        return []
    (folder / LENGTH_PLOT).write_bytes(length_plot(lengths).encode())
    blocks = [f"![Each class's share of rows by length]({LENGTH_PLOT})"]
    if len(lengths) > MOST_PANELS:
        blocks.append("The plot shows an even selection of the subsets.")
    return blocks


def _subsets(manifest: Manifest, checks: Checks) -> str:
    header = ["Subset", "Members", "Non-members", "Reserve (for shots)"]
    if checks:
        # Where blind scores chose the rows, the figure to cite is that of the independent judge.
        is_biased = manifest.blind_selection != "none"
        header += ["Cross-validated AUROC (biased low)" if is_biased else "Blind AUROC", "Verdict"]
    rows: list[list[object]] = []
    for name, record in manifest.subsets.items():
        rows.append([name, record.members, record.nonmembers, record.reserve])
        if check := checks.get(name):
            rows[-1] += ["" if check.is_outdated else figure(check.blind_auroc), check.verdict]
    return long_table(header, rows)


def _sources(manifest: Manifest) -> list[str]:
    rows = (
        (
            *(source.role, source.repo or source.url, source.name),
            *((source.revision or source.sha256 or "")[:12], source.license),
        )
        for source in manifest.sources
    )
    terms = f"Licence: {escape(manifest.license)}."
    if manifest.license == "other":
        terms = "The texts keep the terms of their sources."
    if not manifest.redistributable:
        terms += " They may not be redistributed."
    if manifest.sources:
        terms += " `manifest.json` has each revision and hash in full."
    return [terms, long_table(["Role", "Origin", "File", "Revision or SHA-256", "Licence"], rows)]
