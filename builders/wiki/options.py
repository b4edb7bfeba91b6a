"""The options that the Wikipedia builders share, and how their benchmarks are rebuilt."""

import re
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pyarrow as pa

from miaforge.builders.base import Seed, SourceBuilder
from miaforge.builders.rebuilding import Rebuilding, files_below
from miaforge.builders.wiki.client import Access, Client, given_contact, trusted_api
from miaforge.builders.wiki.dates import Day
from miaforge.builders.wiki.dump import find_dumps
from miaforge.builders.wiki.rebuild import from_api, from_dumps, refill
from miaforge.builders.wiki.rows import WikiDetails, record_kept
from miaforge.builders.wiki.store import open_store
from miaforge.core.benchmark import BenchmarkWriter
from miaforge.core.console import notify
from miaforge.core.declaring import Option, Options
from miaforge.core.errors import InputError
from miaforge.core.manifest import OVERLAP_CORPUS, Provenance
from miaforge.core.options import DEFAULT_SEED, PathLike, Paths, at_least

Dumps = Annotated[
    Paths | None, Option("An XML dump, a folder or a glob, in place of the API.", repeated=True)
]
_FEWEST_BY_DEFAULT = 10


@dataclass(frozen=True, kw_only=True)
class ApiOptions(Options):
    heading = "Wikipedia's API"

    contact: Annotated[
        str | None,
        Option(
            "Your email address or website; Wikipedia's API needs it.",
            shown_default="$MIAFORGE_CONTACT",
        ),
    ] = None
    api_url: Annotated[str | None, Option("A wiki's api.php.")] = None
    rate: Annotated[int, Option("Most requests a minute.")] = 180
    retries: Annotated[int, Option("Further tries of a request that fails.")] = 8

    def access_to(self, url: str) -> Access:
        return Access(url, given_contact(self.contact), self.rate, self.retries)


@dataclass(frozen=True, kw_only=True)
class WikiRebuildOptions(ApiOptions):
    dump: Dumps = None
    allow_missing: Annotated[bool, Option("Leave out pages whose revisions are gone.")] = False


@dataclass(frozen=True, kw_only=True)
class WikiBuilder(ApiOptions, SourceBuilder):
    in_studies = False

    language: Annotated[str | None, Option("The Wikipedia edition.", shown_default="en")] = None
    cutoff: Annotated[Day | None, Option("A model's training cutoff; sets both dates.")] = None
    member_date: Annotated[Day | None, Option("Members' last day.", shown_default="2016-12-31")] = (
        None
    )
    until: Annotated[Day | None, Option("Non-members' last day.", shown_default="now")] = None
    seed: Seed = DEFAULT_SEED
    store: Annotated[
        PathLike | None,
        Option(
            "Keeps what was read, so that repeating a build resumes or refilters.",
            shown_default=".miaforge-wiki beside the output",
        ),
    ] = None

    def access(self) -> Access:
        if self.api_url is not None:
            if self.language is not None:
                raise InputError("--api-url sets the language; leave out --language")
            return self.access_to(self.api_url)
        code = "en" if self.language is None else self.language.strip().lower()
        if not re.fullmatch(r"[a-z]{2,3}(-[a-z]+){0,2}|simple", code):
            raise InputError(
                f"--language takes an edition's code, such as de, not {self.language!r}"
            )
        return self.access_to(f"https://{code}.wikipedia.org/w/api.php")

    def note_kept(self, provenance: Provenance, subset: str, tables: list[pa.Table]) -> None:
        record_kept(provenance, subset, tables)

    @classmethod
    def rebuild(cls, job: Rebuilding, writer: BenchmarkWriter) -> Provenance:
        options, details = job.options.only(WikiRebuildOptions), WikiDetails.of(job.manifest)
        if dumps := _dumps(job, options):
            revisions = from_dumps(find_dumps(dumps), job.workers, details)
            return refill(job.manifest, revisions, options.allow_missing, writer)
        access = options.access_to(options.api_url or trusted_api(details.wiki.api_url))
        if options.api_url is None:
            notify(f"Fetching from {access.api_url}")
        with (
            open_store(writer.checkpoints, access.api_url) as store,
            closing(Client(access, store)) as client,
        ):
            fetched = list(from_api(client, details))
        # Replies are kept for an interrupted run only: a hidden revision can come back.
        store.path.unlink()
        store.path.with_suffix(".lock").unlink(missing_ok=True)
        return refill(job.manifest, fetched, options.allow_missing, writer)


def _dumps(job: Rebuilding, options: WikiRebuildOptions) -> Paths | None:
    """The dumps to rebuild from, or None for the API."""
    if options.dump is not None and options.api_url is not None:
        raise InputError("choose one source: --dump or --api-url")
    sources = [source for source in job.manifest.sources if source.role != OVERLAP_CORPUS]
    if options.dump or options.api_url or any(source.role != "dump" for source in sources):
        return options.dump
    # Every row has its own hash, so the files' hashes need not be checked.
    absent, paths = {Path(source.name).name for source in sources}, []
    for file in files_below(job.folder):
        if file.name in absent:
            absent.remove(file.name)
            paths.append(file)
        if not absent:
            return paths
    raise InputError(
        f"{', '.join(sorted(absent))}: not in {job.folder.resolve()}; name the folder with "
        f"--from or the files with --dump, or the wiki with --api-url"
    )


def fewest_to_keep(minimum: int | None, wanted: int, name: str) -> int:
    at_least(1, **{name: wanted, f"min_{name}": minimum})
    if minimum is None:
        return min(wanted, _FEWEST_BY_DEFAULT)
    at_least(minimum, **{name: wanted})
    return minimum
