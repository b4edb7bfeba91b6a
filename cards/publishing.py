"""A staged folder becomes a tagged version of a Hub dataset (docs/publishing.md).

Every attempt plans afresh from what the Hub holds, so a retry, in this process or a later one,
finishes whatever an earlier one left.
"""

import hashlib
import json
import re
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile, errors

from miaforge.cards.card import CARD
from miaforge.cards.retrying import with_retries
from miaforge.core.benchmark import MANIFEST
from miaforge.core.errors import InputError, MiaforgeError
from miaforge.core.hashing import file_sha256
from miaforge.core.published import is_manifest

_MOST_READ_BACK = 100  # further files are compared by the hashes that the Hub lists
_OUR_NAMES = re.compile(
    r"README\.md|manifest\.json|results\.json|lengths\.svg"
    r"|data/\w[\w.-]*/(test|reserve)\.parquet|validity/[0-9a-f]{32}\.(json|npy)"
)


@dataclass(frozen=True)
class Release:
    """What `publish` did or, in a dry run, would do. The lists hold paths in the repository."""

    repo: str
    version: str
    private: bool
    created: bool = False
    commit: str | None = None  # None until the version exists
    text_withheld: bool = False
    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    left_alone: list[str] = field(default_factory=list)  # files that others put there


@dataclass(frozen=True)
class _Snapshot:
    commit: str
    private: bool
    files: dict[str, RepoFile]


def push(staged: Path, repo: str, version: str, public: bool, dry_run: bool) -> Release:
    with tempfile.TemporaryDirectory() as downloads:
        publisher = _Publisher(staged, repo, version, public, Path(downloads))
        return with_retries(lambda: publisher.attempt(dry_run), repo)


class _Publisher:
    def __init__(self, staged: Path, repo: str, version: str, public: bool, downloads: Path):
        self._api, self._downloads = HfApi(), downloads
        self._repo, self._version, self._public = repo, version, public
        files = (path for path in sorted(staged.rglob("*")) if path.is_file())
        self._local = {path.relative_to(staged).as_posix(): path for path in files}
        self._release = Release(repo, version, private=not public)

    def attempt(self, dry_run: bool) -> Release:
        head = self._snapshot(None)
        if head is None:
            self._release = replace(self._release, created=True)
            if dry_run:
                return replace(self._release, added=list(self._local))
            self._api.create_repo(
                self._repo, private=not self._public, repo_type="dataset", exist_ok=True
            )
            head = self._snapshot(None)  # someone else may have created it first
            if head is None:
                raise InputError(f"{self._repo} exists, but your token may not read it")
        if not head.private and not self._public:
            raise InputError(f"{self._repo} is public; pass --public to publish there")
        self._release = replace(self._release, private=head.private)
        if tagged := self._snapshot(self._version):
            if not all(self._holds(tagged, name) for name in self._local):
                raise InputError(
                    f"{self._repo} has a version {self._version} with other content, and a "
                    "version is never changed; choose a new --version"
                )
            return replace(self._release, commit=tagged.commit)

        uploads, commit = self._plan(head), head.commit
        if dry_run:
            return self._release
        if uploads is not None:
            commit = self._api.create_commit(
                self._repo,
                [
                    *(CommitOperationAdd(name, file) for name, file in uploads.items()),
                    *(CommitOperationDelete(name) for name in self._release.removed),
                ],
                commit_message=f"Publish version {self._version}",
                repo_type="dataset",
                parent_commit=head.commit,
            ).oid
        self._read_back(commit)
        self._api.create_tag(self._repo, tag=self._version, revision=commit, repo_type="dataset")
        if self._api.dataset_info(self._repo, revision=self._version).sha != commit:
            raise MiaforgeError(f"{self._repo}@{self._version} does not name the commit just made")
        return replace(self._release, commit=commit)

    def _plan(self, head: _Snapshot) -> dict[str, Path] | None:
        """The files to upload, or None if the head is this version already."""
        ours = self._published(head)
        uploads = {name: file for name, file in self._local.items() if not self._holds(head, name)}
        removed = sorted(ours - self._local.keys())
        if not uploads and not removed:
            return None
        for name in sorted(uploads.keys() & head.files.keys() - ours):
            if name != CARD:
                raise InputError(
                    f"{self._repo} has a {name} that miaforge did not publish; "
                    "move it away, or choose another --repo"
                )
            uploads[f"README.{head.files[name].blob_id[:8]}.md"] = self._fetch(head, name)
        self._release = replace(
            self._release,
            added=sorted(uploads.keys() - head.files.keys()),
            changed=sorted(uploads.keys() & head.files.keys()),
            removed=removed,
            left_alone=sorted(head.files.keys() - ours - self._local.keys()),
        )
        return uploads

    def _published(self, head: _Snapshot) -> set[str]:
        """The files of the last version that nobody has edited since."""
        content = self._fetch(head, MANIFEST).read_bytes() if MANIFEST in head.files else b""
        manifest = json.loads(content) if is_manifest(content) else {}
        if not manifest:
            return set()
        listed = map(str, [MANIFEST, *manifest.get("files", [])])
        names = {name for name in listed if _OUR_NAMES.fullmatch(name) and name in head.files}
        version = (manifest.get("published") or {}).get("version")
        last = self._snapshot(str(version)) if version else None
        if last is None:
            return names
        same = (name for name in names if name in last.files)
        return {name for name in same if last.files[name].blob_id == head.files[name].blob_id}

    def _read_back(self, commit: str) -> None:
        stored = self._snapshot(commit)
        for at, name in enumerate(sorted(self._local, key=lambda name: name != MANIFEST)):
            if not stored or not self._holds(stored, name, download=at < _MOST_READ_BACK):
                raise MiaforgeError(
                    f"{name} came back from {self._repo} with another hash, so the version was "
                    "not tagged; repeat the command"
                )

    def _holds(self, snapshot: _Snapshot, name: str, download: bool = False) -> bool:
        file, entry = self._local[name], snapshot.files.get(name)
        if entry is None or entry.size != file.stat().st_size:
            return False
        if download:
            return file_sha256(self._fetch(snapshot, name)) == file_sha256(file)
        if entry.lfs:
            return entry.lfs.sha256 == file_sha256(file)
        blob = hashlib.sha1(b"blob %d\0" % entry.size + file.read_bytes(), usedforsecurity=False)
        return blob.hexdigest() == entry.blob_id or self._holds(snapshot, name, download=True)

    def _snapshot(self, revision: str | None) -> _Snapshot | None:
        try:
            info = self._api.dataset_info(self._repo, revision=revision)
        except errors.GatedRepoError:
            raise
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
            return None
        entries = self._api.list_repo_tree(
            self._repo, recursive=True, revision=info.sha, repo_type="dataset"
        )
        files = {entry.path: entry for entry in entries if isinstance(entry, RepoFile)}
        return _Snapshot(str(info.sha), bool(info.private), files)

    def _fetch(self, snapshot: _Snapshot, name: str) -> Path:
        return Path(
            self._api.hf_hub_download(
                self._repo,
                name,
                revision=snapshot.commit,
                repo_type="dataset",
                cache_dir=self._downloads,
            )
        )
