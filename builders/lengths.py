"""The length of a text in words, characters or a model's tokens."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from miaforge.core.errors import InputError, first_line, unknown
from miaforge.core.hashing import file_sha256, string_buffers
from miaforge.core.manifest import SourceRecord
from miaforge.core.options import PathLike
from miaforge.core.readers import first_release
from miaforge.core.unspaced import with_spaces
from miaforge.core.word_kernels import count_words

UNITS = ("words", "characters", "tokens")
_TOKENIZER_FILE = "tokenizer.json"


def chosen_unit(unit: str | None, tokenizer: PathLike | None) -> str:
    return unit or ("tokens" if tokenizer else "words")


class Ruler:
    """`tokenizer` is a Hub model (`org/name@revision`), a model folder or a tokenizer.json."""

    def __init__(self, unit: str | None = None, tokenizer: PathLike | None = None) -> None:
        self.unit = chosen_unit(unit, tokenizer)
        if self.unit not in UNITS:
            raise unknown("unit", self.unit, UNITS)
        if (self.unit == "tokens") != bool(tokenizer):
            raise InputError("--unit tokens and --tokenizer MODEL go together")
        self._splits_unspaced = not first_release.is_repeated()
        self.sources: list[SourceRecord] = []
        if tokenizer:
            file, record = find_tokenizer(tokenizer)
            self._tokenizer = load_tokenizer(file)
            self.sources.append(record)

    def measure(self, texts: pa.Array) -> NDArray[np.int64]:
        if self.unit == "words":
            data, offsets = string_buffers(texts)
            if self._splits_unspaced:
                data, offsets = with_spaces(data, offsets)
            return count_words(data, offsets[:-1], offsets[1:])
        if self.unit == "characters":
            return np.asarray(pc.utf8_length(texts), np.int64)
        encodings = self._tokenizer.encode_batch_fast(texts.to_pylist(), add_special_tokens=False)
        return np.fromiter(map(len, encodings), np.int64)


def find_tokenizer(spec: PathLike) -> tuple[Path, SourceRecord]:
    file = Path(spec).expanduser()
    repo = revision = None
    if file.is_dir():
        file /= _TOKENIZER_FILE
    elif not file.exists() and file.suffix != ".json":
        from miaforge.core import hub

        repo, _, wanted = os.fspath(spec).partition("@")
        file = hub.download(repo, wanted or None, _TOKENIZER_FILE, "model")
        revision = file.parent.name  # the cache names a snapshot by its commit
    if not file.is_file():
        raise InputError(f"{file}: no such file; --tokenizer needs the model's {_TOKENIZER_FILE}")
    record = SourceRecord(
        role="tokenizer", name=file.name, sha256=file_sha256(file), repo=repo, revision=revision
    )
    return file, record


def load_tokenizer(file: Path) -> Any:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(file))
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"{file}: not a tokenizer ({first_line(error)})") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
