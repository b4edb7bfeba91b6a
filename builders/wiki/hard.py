"""WikiMIA-2024 Hard: two revisions of each article's lead, an old one and a rewritten one."""

from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

from miaforge.builders.wiki.cleaner import CLEANER_VERSION, release_with
from miaforge.builders.wiki.pages import LICENSE, Dropped, PageSource
from miaforge.builders.wiki.recipe import PairFinder, PairRules
from miaforge.builders.wiki.rows import ATTRIBUTION, WikiDetails, WikiRow, write_subset
from miaforge.builders.wiki.search import Drops, searching
from miaforge.core.benchmark import DEFAULT_SUBSET, RESERVE_PER_CLASS, Benchmark, BenchmarkWriter
from miaforge.core.errors import InputError, MiaforgeError
from miaforge.core.manifest import OVERLAP_CORPUS, LabelScope, Provenance, SourceRecord

BUILDER = "wiki-hard"
PUBLISHED_DATES = date(2016, 12, 31), date(2024, 1, 1)


@dataclass
class EarlierVersion:
    """The benchmark that `--extend` grows. Empty without that option."""

    rows: list[WikiRow] = field(default_factory=list)
    sources: list[SourceRecord] = field(default_factory=list)
    details: WikiDetails | None = None

    @classmethod
    def of(
        cls, benchmark: Benchmark, recipe: PairRules, pairs: int, overlap: dict[str, Any]
    ) -> "EarlierVersion":
        manifest, where = benchmark.manifest, f"--extend {benchmark.path}"
        if manifest.builder != BUILDER:
            raise InputError(f"{where}: built by {manifest.builder}, not by {BUILDER}")
        wanted = recipe.parameters() | overlap
        for name in dict.fromkeys([*manifest.parameters, *wanted]):  # so --cutoff is named first
            before, now = manifest.parameters.get(name, "unset"), wanted.get(name, "unset")
            if name not in ("pairs", "seed") and before != now:
                raise InputError(
                    f"{where}: its --{name.replace('_', '-')} is {before}, not {now}; "
                    "repeat its settings, so that all rows meet the same conditions"
                )
        details = WikiDetails.of(manifest)
        if details.cleaner_version != CLEANER_VERSION:
            release = release_with(details.cleaner_version, manifest.miaforge_version)
            raise InputError(
                f"{where}: cleaned by version {details.cleaner_version} of the cleaner, which is "
                f"now at {CLEANER_VERSION}; extend it with miaforge {release}"
            )
        if pairs < (held := manifest.subsets[DEFAULT_SUBSET].members):
            raise InputError(f"{where}: it has {held} pairs already; --pairs is the new total")
        texts = {
            row["revision_id"]: row["text"]
            for table in (benchmark.rows(), benchmark.reserve())
            for row in ([] if table is None else table.to_pylist())
        }
        entries = details.subsets[DEFAULT_SUBSET].rows
        # The overlap filter measures all rows again, and records its corpus itself.
        rows = [
            WikiRow(entry.model_copy(update={"overlap": None}), texts[entry.revision_id])
            for entry in entries
        ]
        sources = [source for source in manifest.sources if source.role != OVERLAP_CORPUS]
        return cls(rows, sources, details)


def fill_hard(
    source: PageSource,
    recipe: PairRules,
    pairs: int,
    min_pairs: int,
    seed: int,
    earlier: EarlierVersion,
    writer: BenchmarkWriter,
) -> Provenance:
    if earlier.details and earlier.details.wiki.name != source.wiki.name:
        raise InputError(
            f"--extend: built from {earlier.details.wiki.name}, not {source.wiki.name}"
        )
    reserve = [row for row in earlier.rows if row.entry.reserve]
    rows = [row for row in earlier.rows if not row.entry.reserve]
    wanted = pairs - len(rows) // 2 + (0 if reserve else RESERVE_PER_CLASS)
    drops = Drops()
    found, first_cutoff, last_cutoff = _collect(source, recipe, wanted, seed, earlier.rows, drops)
    rows += found
    rows, spare = rows[: 2 * pairs], rows[2 * pairs :]
    if len(spare) == 2 * RESERVE_PER_CLASS:
        reserve = [row.reserved() for row in spare]
    else:
        drops.reasons["beyond --pairs"] = len(spare) // 2

    notes = [_recipe_note(recipe), *drops.notes(), ATTRIBUTION]
    if (count := len(rows) // 2) < min_pairs:
        raise MiaforgeError(
            f"the source ran out at {count} pairs, below --min-pairs {min_pairs}; dropped: {drops}"
        )
    if count < pairs:
        notes.insert(0, f"The source ran out at {count:,} of the {pairs:,} pairs asked for.")
    if last_cutoff < recipe.nonmember_date - timedelta(1):
        notes.append(
            f"The dumps do not show the articles between {last_cutoff} and the non-member date, so "
            f"non-members are known to be new only since {last_cutoff}."
        )
    if earlier.details:
        first_cutoff = min(first_cutoff, earlier.details.first_cutoff)
        last_cutoff = min(last_cutoff, earlier.details.last_cutoff)
    # Links keep their form when a dump extends a crawl, or the reverse.
    wiki = earlier.details.wiki if earlier.details else source.wiki
    subset = write_subset(writer, DEFAULT_SUBSET, rows + reserve, wiki, recipe.max_words)
    details = WikiDetails(
        wiki=wiki,
        scope="lead",
        first_cutoff=first_cutoff,
        last_cutoff=last_cutoff,
        subsets={DEFAULT_SUBSET: subset},
    )
    records = source.records()
    return Provenance(
        sources=records + [record for record in earlier.sources if record not in records],
        labels_hold_for=_scope(recipe, details),
        seeds=[seed],
        drops=drops.reasons,
        license=LICENSE,
        notes=notes,
        details=details.stored(),
    )


def _collect(
    source: PageSource, recipe: PairRules, wanted: int, seed: int, kept: list[WikiRow], drops: Drops
) -> tuple[list[WikiRow], date, date]:
    """Two rows for each new pair, and the first and last cutoff that the source bears out.

    Up to the first, every member is known to have stood. Up to the last, no non-member was there.
    """
    finder = PairFinder(recipe, source.wiki.edition)
    taken, texts = {row.entry.page_id for row in kept}, {row.text for row in kept}
    rows: list[WikiRow] = []
    members_until, unseen_until = recipe.moments.member, recipe.moments.eve
    with searching("Pairs", wanted, "pair", drops) as search:
        for page in source.pages(finder.screen, seed) if wanted else ():
            with search.page():
                if isinstance(page, Dropped):
                    raise page
                if page.id in taken:
                    continue
                pair = finder.pair(page)
                if any(lead.text in texts for lead in pair):
                    raise Dropped("same lead as another page")
                texts.update(lead.text for lead in pair)
                rows += (
                    WikiRow.of(page.id, page.title, *lead, lead is pair.member) for lead in pair
                )
                members_until = min(members_until, page.known_until(pair.member.revision))
                if recipe.strict and (eve := page.eve()):
                    unseen_until = min(unseen_until, page.known_until(eve))
                search.found += 1
            if search.complete:
                break
    return rows, date.fromisoformat(members_until[:10]), date.fromisoformat(unseen_until[:10])


def _recipe_note(recipe: PairRules) -> str:
    if not recipe.strict:
        return (
            "Recipe: paper. Only the published conditions apply: the page was edited after the "
            "non-member date, but its lead may be older."
        )
    note = (
        "Recipe: strict. Each non-member differs from the last lead that the source shows before "
        f"the non-member date, and at most {recipe.max_overlap:.0%} of its {recipe.ngram}-grams "
        "occur in that revision of the article."
    )
    if recipe.cutoff and recipe.stable_days:
        days = recipe.stable_days
        note += f" Each member stood nearly unchanged for {days} days up to the cutoff."
    return note


def _scope(recipe: PairRules, details: WikiDetails) -> LabelScope:
    members = (entry for entry in details.subsets[DEFAULT_SUBSET].rows if entry.label == 1)
    last_written = max(entry.timestamp[:10] for entry in members)
    if last_written > str(details.first_cutoff):
        return LabelScope(
            statement="The dumps lack revisions of these pages, so they show no training cutoff "
            f"for which all labels hold. The members were written by {last_written}, but may have "
            "been replaced soon after, and a non-member's text may be older than "
            f"{recipe.nonmember_date}."
        )
    statement = f"{details.cutoffs} and whose data has Wikipedia as of {details.first_cutoff}."
    if recipe.strict and recipe.cutoff and recipe.stable_days:
        since = recipe.cutoff - timedelta(recipe.stable_days)
        statement = (
            f"{details.cutoffs} and whose copy of Wikipedia dates from {since} to {recipe.cutoff}."
        )
    if not recipe.strict and details.first_cutoff < details.last_cutoff:
        statement += (
            f" That is the paper's assumption: with a cutoff after {details.first_cutoff}, "
            "a model may have seen some of the non-members."
        )
    return LabelScope(statement=statement)
