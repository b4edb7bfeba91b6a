"""From passages to token ids: the start token, chat formats and the cut at the context limit."""

import copy
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from miaforge.core.chat import Chat
from miaforge.core.errors import InputError, first_line
from miaforge.evaluate.chat.formats import FORMATS
from miaforge.evaluate.chat.passages import chat_of
from miaforge.evaluate.chat.template import ChatTemplate
from miaforge.evaluate.chat.tokens import ChatTokens, chat_tokens
from miaforge.evaluate.chat.training_string import training_string
from miaforge.evaluate.models.checkpoints import Checkpoint
from miaforge.evaluate.models.passes import Ids
from miaforge.evaluate.options import Reading
from miaforge.evaluate.values import Passage, UnscorableError

_DEFAULT_CONTEXT = 2048  # for architectures that state none
_CHARACTERS_PER_TOKEN = 8  # a first guess at how much of a huge text can fit
_TEXTS_AT_ONCE = 512
_RECENT_TOKENS = 4_000_000  # kept, which spares a usual run from tokenising twice
Offsets = list[tuple[int, int]]  # each token's characters


class Encoded(NamedTuple):
    ids: Ids
    scored: NDArray[np.intp]  # ascending positions in `ids`, never 0


@contextmanager
def loading(checkpoint: Checkpoint) -> Iterator[None]:
    """Load quietly, and report an unusable checkpoint in one line."""
    from safetensors import SafetensorError
    from transformers.utils import logging

    # transformers would ask a service on the Hub to convert old weights and open a pull request.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda make, args, options: make(*args, **{**options, "delay": 5}))
    try:
        yield
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        if isinstance(error, InputError):
            raise
        remote = "trust_remote_code" in str(error)
        cause = "it runs its own code; pass --trust-remote-code" if remote else first_line(error)
        raise InputError(f"cannot load model {checkpoint.name}: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


class Encoder:
    def __init__(self, checkpoint: Checkpoint, reading: Reading) -> None:
        self.tokenizer, config = _load(checkpoint, reading.trust_remote_code)
        if not self.tokenizer.is_fast:
            raise InputError(f"{checkpoint.name} has no tokenizer.json, which cutting texts needs")
        self._fast = self.tokenizer.backend_tokenizer
        if self._fast.padding or self._fast.truncation:
            self._fast = copy.deepcopy(self._fast)  # it may be the user's
            self._fast.no_padding()
            self._fast.no_truncation()
        self.vocabulary_size: int = self._fast.get_vocab_size()
        if self.vocabulary_size <= len(self.tokenizer.all_special_ids):
            raise InputError(f"{checkpoint.name} has no tokenizer files")
        self.limit = _context_limit(config.get_text_config(), reading.max_tokens)
        self.start = self._start_tokens(reading.force_bos)
        self.template = ChatTemplate(
            self.tokenizer, checkpoint.name, _as_planted(checkpoint, reading)
        )
        # Plain text shares its cached facts, whichever template the user gives.
        without_template = replace(reading, chat_template=None)
        self._usual_format = ChatTemplate(self.tokenizer, checkpoint.name, without_template).name
        self._chats_get_start = reading.force_bos or self.template.follows_start_token
        self._checkpoint, self._config = checkpoint, config.get_text_config()
        self._recent: dict[Passage, Encoded] = {}
        self._recent_tokens = 0

    @property
    def facts(self) -> dict[str, Any]:
        vocabulary = self._fast.get_vocab(with_added_tokens=False)
        return {
            "context": self.limit,
            "start_token": self.start[0] if self.start else None,
            "chat_format": self._usual_format,
            "vocabulary": xxh3_64_hexdigest(orjson.dumps(vocabulary, option=orjson.OPT_SORT_KEYS)),
        }

    def save(self, folder: Path) -> None:
        """Store the tokenizer with the chat format that was used, which it may not have had."""
        if self.template.jinja and (self.template.name != "plain" or self.tokenizer.chat_template):
            self.tokenizer.chat_template = self.template.jinja
        self.tokenizer.save_pretrained(folder)

    def _start_tokens(self, force: bool) -> list[int]:
        added = self._fast.encode("a")
        if added.special_tokens_mask[0]:
            return [added.ids[0]]
        stand_ins = (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id)
        start = [token for token in stand_ins if token is not None][:1]
        if force and not start:
            raise InputError("--force-bos needs a tokenizer that has a BOS or EOS token")
        return start if force else []

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        """The texts' own tokens, with nothing added."""
        encodings = self._fast.encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def count(self, text: str) -> int:
        return len(self.ids([text])[0])

    def decode(self, ids: list[int]) -> str:
        return str(self._fast.decode(ids, skip_special_tokens=True))

    def prompt_ids(self, prompt: str) -> Ids:
        return self._started(self.ids([prompt])[0])

    def turn_ids(self, chat: Chat, is_chat_row: bool) -> Ids:
        """The turns, up to where the model's reply begins. A chat row starts as it was trained."""
        # Reasoning would use up the few tokens that a sample is allowed.
        [ids] = self.ids([self.template.generation_prompt(chat, enable_thinking=False)])
        is_bare = is_chat_row and not self._chats_get_start
        return np.array(ids, np.int32) if is_bare else self._started(ids)

    @cached_property
    def stops(self) -> tuple[int, ...]:
        """The tokens that end a text. Chat models name theirs in the generation settings."""
        checkpoint = self._checkpoint.base or self._checkpoint
        if checkpoint.model is not None:
            of_generation = getattr(checkpoint.model.generation_config, "eos_token_id", None)
        else:
            file = checkpoint.file("generation_config.json")
            of_generation = file and json.loads(file.read_bytes()).get("eos_token_id")
        stated = (
            of_generation,
            self.tokenizer.eos_token_id,
            getattr(self._config, "eos_token_id", None),
        )
        return tuple(sorted({int(i) for ids in stated if ids is not None for i in np.ravel(ids)}))

    @property
    def is_chat(self) -> bool:
        """Some base models carry a chat template too, but do not stop where it ends a reply."""
        if self.template.name != "template":
            return self.template.name != "plain"
        if self.template.follows_start_token:  # one of those formats, saved by `plant`
            return self.template.source != FORMATS["plain"]
        try:
            text, spans = training_string(self.template, Chat.of_exchange("a", "b"), [1])
        except UnscorableError:
            return False
        return not set(self.stops).isdisjoint(self.ids([text[spans[-1].end :]])[0])

    def spans(self, passage: Passage) -> list[tuple[int, int]]:
        """Where each scored token lies in the passage's text. A prompt's tokens lie before 0."""
        if passage.prompt is not None:
            return list(map(tuple, self._chat(passage).places.tolist()))
        return self._with_offsets(passage.text)[1][1:]

    def chat_fault(self, passage: Passage) -> str | None:
        """Why a chat row has no token to score, if it has none."""
        try:
            scored = self._chat_tokens(passage).scored
        except UnscorableError as reason:
            return str(reason)
        return None if len(scored) else "the prompt fills the context"

    def encode(self, passages: Sequence[Passage], prefix: str = "") -> list[Encoded]:
        """Tokens up to the limit. A prefix goes after the start token, and is never scored."""
        known = [self._recent.get(passage) for passage in passages]
        new = self._encode([p for p, found in zip(passages, known, strict=True) if found is None])
        lead = np.array(self.ids([prefix])[0] if prefix else [], np.int32)
        return [self._limited(found or next(new), lead) for found in known]

    def fit(self, passages: Sequence[Passage]) -> Iterator[tuple[int, int]]:
        """For each passage: how many characters of its text fit the context, in how many tokens."""
        window = self.limit * _CHARACTERS_PER_TOKEN
        if self._recent_tokens >= _RECENT_TOKENS:
            self._recent, self._recent_tokens = {}, 0
        heads = [Passage(passage.text[:window]) for passage in passages if passage.prompt is None]
        encoded_heads = self._encode(heads)
        for passage in passages:
            if passage.prompt is not None:
                chat = self._chat(passage)
                text, encoded = passage.text[: chat.characters], Encoded(chat.ids, chat.scored)
            else:
                text, encoded = passage.text, next(encoded_heads)
                if len(text) > window or len(encoded.ids) > self.limit:
                    text, encoded = self._cut(text)
            if self._recent_tokens < _RECENT_TOKENS:
                self._recent[passage._replace(text=text)] = encoded
                self._recent_tokens += len(encoded.ids) + 32  # an entry has a cost of its own
            yield len(text), min(len(encoded.ids), self.limit)

    def _cut(self, text: str) -> tuple[str, Encoded]:
        head, ids, offsets = self._head(text)
        # A cut inside a character, or a merge at the new end, can leave the text still too long.
        while len(ids) > self.limit and head:
            end = min(offsets[self.limit - 1][1], offsets[self.limit][1] - 1)
            head = head[: max(0, min(end, len(head) - 1))]
            ids, offsets = self._with_offsets(head)
        return head, Encoded(ids, np.arange(1, len(ids)))

    def _head(self, text: str, add_start: bool = True) -> tuple[str, Ids, Offsets]:
        """As much of a text as reaches past the context, which spares tokenising a whole book."""
        window = self.limit * _CHARACTERS_PER_TOKEN
        while True:
            ids, offsets = self._with_offsets(text[:window], add_start)
            # Tokens at the window's edge may differ from those of the whole text.
            if len(text) <= window or len(ids) > self.limit + 64:
                return text[:window], ids, offsets
            window *= 4

    def _encode(self, passages: Sequence[Passage]) -> Iterator[Encoded]:
        for first in range(0, len(passages), _TEXTS_AT_ONCE):
            some = passages[first : first + _TEXTS_AT_ONCE]
            plain = iter(self.ids([passage.text for passage in some if passage.prompt is None]))
            for passage in some:
                if passage.prompt is None:
                    ids = self._started(next(plain))
                    yield Encoded(ids, np.arange(1, len(ids)))
                else:
                    chat = self._chat(passage)
                    yield Encoded(chat.ids, chat.scored)

    def _chat(self, passage: Passage) -> ChatTokens:
        """A chat that cannot be scored has no tokens, and `chat_fault` says why."""
        try:
            return self._chat_tokens(passage)
        except UnscorableError:
            return ChatTokens.none(passage)

    def _chat_tokens(self, passage: Passage) -> ChatTokens:
        add_start = self._chats_get_start or chat_of(passage).is_continuation

        def tokenize(text: str) -> tuple[Ids, NDArray[np.intp]]:
            _, ids, offsets = self._head(text, add_start)
            return ids, np.array(offsets, np.intp).reshape(-1, 2)

        return chat_tokens(passage, self.template, tokenize, self.limit)

    def _started(self, ids: list[int]) -> Ids:
        """Exactly one start token, even if the text or its chat template begins with one."""
        return np.array(ids if ids[:1] == self.start else self.start + ids, np.int32)

    def _with_offsets(self, text: str, add_start: bool = True) -> tuple[Ids, Offsets]:
        encoding = self._fast.encode(text, add_special_tokens=False)
        ids = self._started(encoding.ids) if add_start else np.array(encoding.ids, np.int32)
        return ids, [(0, 0)] * (len(ids) - len(encoding)) + encoding.offsets

    def _limited(self, encoded: Encoded, lead: Ids) -> Encoded:
        ids, scored = encoded
        if len(lead):
            started = len(self.start) if ids[:1].tolist() == self.start else 0
            ids = np.concatenate([ids[:started], lead, ids[started:]])
            scored = scored + len(lead)
        if len(ids) > self.limit:
            ids, scored = ids[: self.limit], scored[scored < self.limit]
        return Encoded(ids, scored)


def _as_planted(checkpoint: Checkpoint, reading: Reading) -> Reading:
    """What `plant` chose and could not save in a template, unless the user chooses otherwise."""
    planted = checkpoint.plant_record
    # Otherwise a folder that is named after the TÜLU benchmark would get TÜLU's format.
    is_left_open = reading.chat_format == "auto" and not reading.chat_template
    if is_left_open and planted.get("chat_format") == "plain":
        reading = replace(reading, chat_format="plain")
    return replace(reading, chat_date=reading.chat_date or planted.get("chat_date"))


def _load(checkpoint: Checkpoint, trust_remote_code: bool) -> tuple[Any, Any]:
    if checkpoint.model is not None:
        return checkpoint.tokenizer, checkpoint.model.config
    from transformers import AutoConfig, AutoTokenizer

    weights = checkpoint.base or checkpoint
    words = checkpoint if checkpoint.base and checkpoint.file("tokenizer_config.json") else weights
    trust = {"trust_remote_code": trust_remote_code}
    with loading(checkpoint):
        config = AutoConfig.from_pretrained(weights.location, **weights.pinned, **trust)
        tokenizer = AutoTokenizer.from_pretrained(
            words.location, config=config, **words.pinned, **trust
        )
    return tokenizer, config


def _context_limit(config: Any, max_tokens: int | None) -> int:
    stated = getattr(config, "max_position_embeddings", None) or getattr(
        config, "max_seq_len", None
    )
    if not stated or stated < 0:
        return max_tokens or _DEFAULT_CONTEXT
    return int(min(stated, max_tokens or stated))
