"""The schema of a benchmark's manifest.json (docs/benchmark-format.md)."""

from collections import Counter
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from miaforge.core.errors import InputError
from miaforge.core.licenses import OTHER

# A subset's name becomes a path, and a manifest can come from a stranger.
SubsetName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]

CheckKey = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
SideFile = Annotated[
    str, StringConstraints(pattern=r"^(validity/[0-9a-f]{32}\.(json|npy)|results\.json)$")
]


REPO_ID = r"[A-Za-z0-9_][A-Za-z0-9_.-]*/[A-Za-z0-9_][A-Za-z0-9_.-]*"
VERSION = r"[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z]+(\.[0-9A-Za-z]+)*)?"
Version = Annotated[str, StringConstraints(pattern=f"^{VERSION}$")]
BlindSelection = Literal["none", "judged", "unjudged"]
OVERLAP_CORPUS = "overlap corpus"  # the role of the overlap filter's files among the sources


class Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)

    @classmethod
    def parse(cls, value: object, place: object) -> Self:
        """A stored value, which may be a stranger's."""
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            fault = error.errors()[0]
            field = ".".join(map(str, fault["loc"]))
            raise InputError(f"{place}: {field}: {fault['msg']}") from error


class SourceRecord(Stored):
    role: str
    name: str
    size: int | None = None
    sha256: str | None = None
    repo: str | None = None
    revision: str | None = None
    url: str | None = None
    license: str | None = None


class LabelScope(Stored):
    """The models for which the labels hold: in words, and as globs over Hub ids."""

    statement: str
    models: list[str] = []  # a glob with an @ names revisions, and one without it the main branch
    except_subsets: list[str] | None = None  # globs

    def excepts(self, subset: str) -> bool:
        # The first release said this of MIMIR in words alone.
        stated = ["c4*"] if self.statement.endswith("except in the c4 subset.") else []
        return any(fnmatchcase(subset, glob) for glob in self.except_subsets or stated)

    def covers(self, model: str, revision: str | None, subset: str) -> bool:
        """`model` is a Hub id, and `revision` is None for its main branch."""
        if self.excepts(subset):
            return False
        name = f"{model}@{revision}" if revision else model
        globs = (glob for glob in self.models if ("@" in glob) == bool(revision))
        return any(fnmatchcase(name.lower(), glob.lower()) for glob in globs)


class Provenance(Stored):
    """What a builder reports about its work. Nothing here may depend on input order or time."""

    sources: list[SourceRecord]
    labels_hold_for: LabelScope
    seeds: list[int] = []
    drops: dict[str, int] = {}
    license: str = OTHER  # a Hub licence id
    redistributable: bool = True
    notes: list[str] = []  # shown after the build and on the card
    details: dict[str, Any] = {}


class SubsetRecord(Stored):
    members: int
    nonmembers: int
    sha256: str
    reserve: int = 0
    reserve_sha256: str | None = None


class Publication(Stored):
    repo: Annotated[str, StringConstraints(pattern=f"^{REPO_ID}$")]
    version: Version
    # If the text is withheld: the content hash of each data file, which then has ids and hashes.
    withheld: dict[str, str] | None = None


class Manifest(Provenance):
    format_version: Literal[1] = 1
    miaforge_version: str
    builder: str
    parameters: dict[str, Any]
    subsets: dict[SubsetName, SubsetRecord]
    checks: dict[SubsetName, CheckKey] = {}  # names the files under validity/
    file_sha256: dict[SideFile, str] = {}
    published: Publication | None = None

    @property
    def withheld(self) -> dict[str, str]:
        return (self.published and self.published.withheld) or {}

    def as_parent(self) -> dict[str, Any]:
        """What the manifest of a curation step keeps of its input's manifest."""
        left_out = {"checks", "file_sha256", "published"}
        return self.model_dump(mode="json", exclude_none=True, exclude=left_out)

    @property
    def has_coins(self) -> bool:
        """Whether each row's label is its own fair coin. No curation step leaves that so."""
        return self.builder == "canaries"

    @property
    def has_random_labels(self) -> bool:
        """Whether the classes were drawn by lot, so that they differ in nothing but luck."""
        if self.builder in ("dedup", "partition") and "compared_with" not in self.parameters:
            return any(parent.has_random_labels for parent in self.parents)  # they favour no class
        is_filtered = "overlap_ngram" in self.parameters  # which drops only certain non-members
        return self.builder in ("split", "canaries") and not is_filtered

    @property
    def blind_selection(self) -> BlindSelection:
        """Whether blind scores chose the rows and, if so, an independent judge passed them."""
        selection: BlindSelection = "none"
        for step in self.history:
            if "blind_auroc" in step.details:
                selection = "judged"
            elif step.builder == "balance" or step.details.get("chosen_by_blind_scores"):
                return "unjudged"  # as by the first release's balance
        return selection

    @property
    def parents(self) -> list["Manifest"]:
        """The manifests of the benchmarks that this one was made from."""
        stored = self.details.get("parents", self.details.get("parent", []))
        listed = stored if isinstance(stored, list) else [stored]
        return [Manifest.parse(parent, "the manifest's parent") for parent in listed]

    @property
    def history(self) -> list["Manifest"]:
        """Each distinct build and curation step, oldest first, ending with this one."""
        steps: list[Manifest] = []
        for parent in self.parents:
            steps += [step for step in parent.history if step not in steps]
        return [*steps, self]

    @property
    def step_drops(self) -> dict[str, int]:
        """What this step dropped. `drops` also counts what its parents did."""
        inherited = sum((Counter(parent.drops) for parent in self.parents), Counter[str]())
        return dict(Counter(self.drops) - inherited)
