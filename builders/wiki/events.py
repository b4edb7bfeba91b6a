"""WikiMIA: event articles created before one date against those created after another."""

import re
from dataclasses import dataclass
from datetime import date, timedelta

from miaforge.builders.wiki.categories import CategoryWalk
from miaforge.builders.wiki.cleaner import has_residue, prose_of
from miaforge.builders.wiki.client import Client, Json
from miaforge.builders.wiki.crawl import is_disambiguation
from miaforge.builders.wiki.dates import MONTHS, end_of
from miaforge.builders.wiki.edition import Edition
from miaforge.builders.wiki.markup import is_redirect
from miaforge.builders.wiki.pages import LICENSE, Dropped, Revision
from miaforge.builders.wiki.rows import ATTRIBUTION, WikiDetails, WikiRow, write_subset
from miaforge.builders.wiki.search import Drops, searching
from miaforge.core.benchmark import RESERVE_PER_CLASS, BenchmarkWriter
from miaforge.core.errors import InputError, MiaforgeError
from miaforge.core.manifest import LabelScope, Provenance

BUILDER = "wiki-events"
PUBLISHED_DATES = date(2016, 12, 31), date(2023, 1, 1)
CATEGORIES = ("{month} {year} events by country", "{month} {year} events", "{month} {year}")
# Pages that list a period's events, such as "Deaths in March 2024" and "2024 in film".
_CHRONICLE = re.compile(
    r"(?:Timelines?|Lists|Index|Outline) of |(?:Deaths|Births) in |"
    rf"(?:(?:{'|'.join(MONTHS)}) )?[0-9]{{4}}(?: in |\Z)"
)
_EMPTY_ROOTS_NAMED = 10


@dataclass(frozen=True)
class EventRules:
    member_date: date
    nonmember_date: date
    until: date | None
    member_years: int
    categories: list[str]
    depth: int
    lengths: list[int]
    per_class: int
    seed: int

    def __post_init__(self) -> None:
        if not self.categories:
            raise InputError("--category needs a name")
        for name in self.categories:
            if set(name.replace("{year}", "").replace("{month}", "")) & set("{}|[]<>#"):
                raise InputError(f"--category {name!r}: use a title, with {{year}} or {{month}}")

    def roots(self, member: bool) -> list[str]:
        """The categories of one class's months."""
        first, last = self.nonmember_date, self.until or date.today()
        if member:
            first, last = (
                date(self.member_date.year - self.member_years + 1, 1, 1),
                self.member_date,
            )
        months = range(12 * first.year + first.month - 1, 12 * last.year + last.month)
        names = (
            name.replace("{year}", str(month // 12)).replace("{month}", MONTHS[month % 12])
            for name in self.categories
            for month in months
        )
        return list(dict.fromkeys(names))


def fill_events(
    client: Client, settings: EventRules, min_per_class: int, writer: BenchmarkWriter
) -> Provenance:
    wiki = client.wiki()
    drops = Drops()
    openings: set[str] = set()
    classes: list[list[WikiRow]] = []
    empty_roots: list[str] = []
    for member in (True, False):
        roots = settings.roots(member)
        walk = CategoryWalk(client, roots, settings.depth, settings.seed)
        classes.append(_collect(client, walk, settings, member, drops, openings))
        empty_roots += (root for root in roots if root in walk.empty_roots)
    empty = _named(list(dict.fromkeys(empty_roots)))
    longest = max(settings.lengths)
    # Shots come from articles that are in no subset.
    spare = [_cut(rows, longest, wiki.edition)[settings.per_class :] for rows in classes]
    scored = {
        length: [_cut(rows, length, wiki.edition)[: settings.per_class] for rows in classes]
        for length in settings.lengths
    }
    has_reserve = all(len(rows) == RESERVE_PER_CLASS for rows in spare)
    reserve = [row.reserved() for rows in spare for row in rows if has_reserve]

    subsets, notes = {}, []
    for length, (members, nonmembers) in scored.items():
        size = min(len(members), len(nonmembers))
        if size < settings.per_class:
            outcome = "is left out" if size < min_per_class else f"has {size:,} in each class"
            notes.append(
                f"The categories ran out at {len(members):,} members and {len(nonmembers):,} "
                f"non-members of {length} words, so that length {outcome}."
            )
        if size >= min_per_class:
            rows = members[:size] + nonmembers[:size] + _cut(reserve, length, wiki.edition)
            name = f"length-{length}"
            subsets[name] = write_subset(writer, name, rows, wiki, length)
    if empty:
        notes.append(f"Categories that are empty or do not exist: {empty}.")
    if not subsets:
        raise MiaforgeError(
            f"the categories gave {len(classes[0])} members and {len(classes[1])} non-members, "
            f"below --min-per-class {min_per_class} (--category names others); "
            f"empty or missing categories: {empty or 'none'}; dropped: {drops}"
        )
    details = WikiDetails(
        wiki=wiki,
        scope="article",
        first_cutoff=settings.member_date,
        last_cutoff=settings.nonmember_date - timedelta(1),
        subsets=subsets,
    )
    caveat = "The classes describe events of different years, so dates alone can tell them apart."
    return Provenance(
        sources=[client.record()],
        labels_hold_for=LabelScope(statement=f"{details.cutoffs} and whose data has Wikipedia."),
        seeds=[settings.seed],
        drops=drops.reasons,
        license=LICENSE,
        notes=[*notes, *drops.notes(), caveat, ATTRIBUTION],
        details=details.stored(),
    )


def _named(categories: list[str]) -> str:
    shown = ", ".join(map(repr, categories[:_EMPTY_ROOTS_NAMED]))
    others = len(categories) - _EMPTY_ROOTS_NAMED
    return f"{shown} and {others} more" if others > 0 else shown


def _cut(rows: list[WikiRow], length: int, edition: Edition) -> list[WikiRow]:
    openings = ((row, *edition.first_words(row.text, length)) for row in rows)
    return [row.with_text(text) for row, text, words in openings if words == length]


def _collect(
    client: Client,
    walk: CategoryWalk,
    settings: EventRules,
    member: bool,
    drops: Drops,
    openings: set[str],
) -> list[WikiRow]:
    """Articles of one class, until the longest subset and its reserve are full."""
    edition = client.wiki().edition
    shortest, longest = min(settings.lengths), max(settings.lengths)
    wanted = settings.per_class + RESERVE_PER_CLASS
    rows: list[WikiRow] = []
    with searching("Members" if member else "Non-members", wanted, "article", drops) as search:
        for page in walk.articles():
            with search.page():
                revision = _revision(client, settings, edition, page, member)
                prose = prose_of(revision.wikitext or "", edition)
                if hole := prose.hole_within(shortest):
                    raise Dropped("hole in the text", hole)
                # An article serves the lengths that end before its first hole.
                limit = prose.words_before_hole - 1 if prose.hole_within(longest) else longest
                text, words = edition.first_words(prose.text, limit)
                if words < shortest:
                    raise Dropped("too short")
                if has_residue(text):
                    raise Dropped("broken markup")
                if (opening := edition.first_words(text, shortest)[0]) in openings:
                    raise Dropped("same opening as another article")
                openings.add(opening)
                rows.append(WikiRow.of(page["pageid"], page["title"], revision, text, member))
                if words == longest:
                    search.found += 1
            if search.complete:
                break
    return rows


def _revision(
    client: Client, settings: EventRules, edition: Edition, page: Json, member: bool
) -> Revision:
    title, page_id = page["title"], page["pageid"]
    if page.get("redirect"):
        raise Dropped("redirect")
    if edition.is_list(title) or _CHRONICLE.match(title):
        raise Dropped("list")
    if edition.is_disambiguation_title(title) or is_disambiguation(page):
        raise Dropped("disambiguation")
    if member:
        # The text as it stood then: the current one may have been written after the cutoff.
        revision = client.in_force(page_id, end_of(settings.member_date))
        if revision is None:
            raise Dropped("created after the member date")
    else:
        eve = end_of(settings.nonmember_date - timedelta(1))
        edits = [item["timestamp"] for item in page.get("revisions", [])]
        if max(edits, default="") <= eve or client.in_force(page_id, eve, rvprop="ids|timestamp"):
            raise Dropped("created before the non-member date")
        revision = client.in_force(page_id, end_of(settings.until) if settings.until else "now")
        if revision is None:
            raise Dropped("created after --until, or deleted")
    if revision.wikitext is None:
        raise Dropped("revision hidden")
    if is_redirect(revision.wikitext):
        raise Dropped("redirect")
    return revision
