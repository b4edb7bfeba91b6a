"""What a builder is: a dataclass of options that can fill a benchmark, and fill it again.

The command line, the Python function, study recipes and `rebuild` are all derived from the class.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from inspect import Parameter
from typing import Annotated, Any, ClassVar

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ConfigDict, TypeAdapter, ValidationError

from miaforge.builders.overlap import FilteringWriter, OverlapFilter
from miaforge.builders.rebuilding import Rebuilding
from miaforge.core.benchmark import BenchmarkWriter
from miaforge.core.credits import About
from miaforge.core.declaring import Declared, ForceOption, Option, WorkersOption, declared_in
from miaforge.core.errors import InputError
from miaforge.core.hashing import fingerprint
from miaforge.core.licenses import license_id
from miaforge.core.manifest import OVERLAP_CORPUS, Manifest, Provenance
from miaforge.core.options import PathLike, Paths, worker_count
from miaforge.core.readers.columns import Columns
from miaforge.core.readers.sources import find_sources


class Setting(Option):
    """An option that decides the rows, and names no file or server.

    Manifests and study files may come from strangers, so they set only these and column names.
    """


@dataclass(frozen=True)
class Files(Option):
    """An option that names source files. `rebuild` finds them by their `role` in the manifest."""

    role: str = ""
    repeated: bool = True
    optional: bool = False  # whether a build can do without any file of this role


Seed = Annotated[int, Setting("Decides which rows are drawn.", minimum=0, maximum=2**63 - 1)]
MaxPerClass = Annotated[int | None, Setting("Largest class size.", minimum=1)]
TextLicense = Annotated[
    str | None, Setting("The licence of your texts, for the card: a Hub id such as cc-by-4.0.")
]


def license_fields(name: str | None) -> dict[str, Any]:
    """A stated licence, as it is recorded in both the parameters and the provenance."""
    return {} if name is None else {"license": license_id(name)}


class Builder(ForceOption):
    """Subclasses are frozen dataclasses, with a field for `output` and each other option."""

    command: ClassVar[str]  # its name in manifests, and on the command line
    example: ClassVar[str] = "-o benchmark"  # the arguments that its --help begins with
    card: ClassVar[About]
    derived_parameters: ClassVar[tuple[str, ...]] = ()  # recorded, but no setting
    output: PathLike

    def fill(self, writer: BenchmarkWriter) -> Provenance:
        """Add the subsets to `writer`, and say where they came from and what was dropped."""
        raise NotImplementedError

    @classmethod
    def rebuild(cls, job: Rebuilding, writer: BenchmarkWriter) -> Provenance | None:
        """Add a manifest's subsets to `writer` again. Their hashes are compared afterwards.

        A builder that knowingly leaves rows out returns a provenance that says so.
        """
        raise NotImplementedError

    def parameters(self) -> dict[str, Any]:
        """The JSON values that decide the rows. Override this to give each one spelling."""
        return {
            name: getattr(self, name)
            for name in self.settings()
            if name not in OverlapOptions.__annotations__
        }

    @classmethod
    def about(cls, manifest: Manifest) -> About:
        return cls.card

    @classmethod
    def remarks(cls, manifest: Manifest) -> list[str]:
        """Lines for the terminal, before the summary of a build."""
        return []

    def describe(self, provenance: Provenance, rows: pq.ParquetFile) -> None:
        """Add figures about a subset as it is stored, after the overlap filter."""

    def deliver(self, writer: BenchmarkWriter) -> None:
        """Move any file that belongs outside the benchmark out of `writer.scratch`, at the end."""

    def next_command(self) -> list[object]:
        """The command that the terminal suggests after the build."""
        return ["show", self.output]

    def replaces_output(self) -> bool:
        return self.force

    def recorded_parameters(self) -> dict[str, Any]:
        return self.parameters()

    def write(self, writer: BenchmarkWriter) -> Provenance:
        return self.fill(writer)

    @classmethod
    def settings(cls) -> dict[str, Declared]:
        return {
            declared.name: declared
            for declared in declared_in(cls)
            if isinstance(declared.option, Setting) or declared.name.endswith("_column")
        }

    @classmethod
    def recorded_settings(cls, manifest: Manifest, *derived: str) -> dict[str, Any]:
        """A manifest's parameters as options, without those that are `derived` from others."""
        settings = cls.settings()
        derived += cls.derived_parameters
        given = {name: value for name, value in manifest.parameters.items() if name not in derived}
        for name, value in given.items():
            if name not in settings:
                raise InputError(
                    f"the manifest's parameter {name!r} is unknown to the {cls.command} builder; "
                    f"it was written by miaforge {manifest.miaforge_version}"
                )
            if not accepts(settings[name], value):
                raise InputError(f"the manifest's parameters: {name} cannot be {value!r:.60}")
        for name, declared in settings.items():
            if declared.default is Parameter.empty and name not in given:
                raise InputError(f"the manifest's parameters lack {name!r}")
        return given


@dataclass(frozen=True, kw_only=True)
class OverlapOptions(WorkersOption):
    heading = "Overlap with a corpus"

    overlap_corpus: Annotated[
        Paths | None,
        Files(
            "Drop non-members that overlap this member corpus: files, folders, globs or Hub ids.",
            role=OVERLAP_CORPUS,
            optional=True,
        ),
    ] = None
    overlap_ngram: Annotated[
        int | None,
        Setting("Words in an n-gram of the overlap filter.", shown_default="13", minimum=1),
    ] = None
    max_overlap: Annotated[
        float | None,
        Setting(
            "Largest share of a non-member's n-grams that may occur in the corpus or, without "
            "one, among its subset's members.",
            shown_default="0.8, or 0.2 for 7-grams",
        ),
    ] = None
    overlap_text_column: Annotated[str | None, Option("Column of texts in the corpus.")] = None


@dataclass(frozen=True, kw_only=True)
class SourceBuilder(OverlapOptions, Builder):
    """Makes rows from source files. It gets the overlap filter, and rebuilds by running again."""

    in_studies: ClassVar[bool] = True  # whether a study file may ask for this build
    addresses: ClassVar[frozenset[str]] = frozenset()  # outside the Hub, which rebuild may fetch
    overlap_limit: ClassVar[str] = "max_overlap"  # the option that holds the filter's limit

    def recorded_parameters(self) -> dict[str, Any]:
        return self.parameters() | (self.overlap.parameters if self.overlap else {})

    def write(self, writer: BenchmarkWriter) -> Provenance:
        if self.overlap is None:
            return self.fill(writer)
        filtering = FilteringWriter(writer, self.overlap)
        provenance = self.fill(filtering)
        filtering.release(provenance, self.note_kept)
        return provenance

    def note_kept(self, provenance: Provenance, subset: str, tables: list[pa.Table]) -> None:
        """For a builder that lists its rows in the manifest: what the overlap filter left."""

    @cached_property
    def overlap(self) -> OverlapFilter | None:
        """Without a corpus, non-members are compared with the members of their subset."""
        limit = getattr(self, self.overlap_limit)
        if self.overlap_text_column and not self.overlap_corpus:
            raise InputError("--overlap-text-column needs --overlap-corpus")
        if not self.overlap_corpus and self.overlap_ngram is None and limit is None:
            return None
        ngram = self.overlap_ngram or 13
        if limit is None:
            limit = 0.2 if ngram == 7 else 0.8
        if not 0 <= limit <= 1:
            flag = self.overlap_limit.replace("_", "-")
            raise InputError(f"--{flag} is a share from 0 to 1, not {limit:g}")
        corpus = find_sources(self.overlap_corpus) if self.overlap_corpus else []
        workers = worker_count(self.workers)
        return OverlapFilter(
            corpus, ngram, limit, self.overlap_text_column, workers, self.overlap_limit
        )

    @classmethod
    def rebuild(cls, job: Rebuilding, writer: BenchmarkWriter) -> Provenance | None:
        options = cls.recorded_settings(job.manifest, "overlap_against")
        by_role = defaultdict(list)
        for source, file in zip(job.manifest.sources, job.files(cls.addresses), strict=True):
            by_role[source.role].append(file)
        complete = True
        for name, option in cls.file_options().items():
            if files := by_role.pop(option.role, None):
                options[name] = files if option.repeated else files[0]
            elif option.role and not option.optional:
                complete = False
        other_options = cls.options_for_other_roles(by_role, job)
        if not complete or other_options is None:
            raise InputError(f"the manifest's sources are not those of a {cls.command} build")
        options |= other_options | {"output": writer.scratch, "workers": job.workers}
        try:
            cls(**options).write(writer)
        except InputError as error:
            if not (advice := job.release_advice):
                raise
            raise InputError(f"{error}. {advice}") from error
        return None

    @classmethod
    def options_for_other_roles(
        cls, files: Mapping[str, list[str]], job: Rebuilding
    ) -> dict[str, Any] | None:
        """The options that name sources whose roles no `Files` option has. None if they misfit."""
        return None if files else {}

    @classmethod
    def file_options(cls) -> dict[str, Files]:
        options = {declared.name: declared.option for declared in declared_in(cls)}
        return {name: option for name, option in options.items() if isinstance(option, Files)}


def accepts(declared: Declared, value: Any) -> bool:
    """Whether a value from a JSON or TOML file has the option's type."""
    config = ConfigDict(strict=True, arbitrary_types_allowed=True)
    try:
        checked = TypeAdapter(declared.type, config=config).validate_python(value)
        if isinstance(value, list):
            list(checked)  # pydantic checks an iterable's items only as they are read
        fingerprint(value)  # refuses TOML's dates
    except (ValidationError, TypeError):
        return False
    return True


def column_parameters(columns: Columns, *always: str) -> dict[str, str | None]:
    """The columns that the user named, and the parts in `always` even if unnamed."""
    names = asdict(columns).items()
    return {f"{part}_column": name for part, name in names if name or part in always}
