"""The one kind of chat row, and the columns in which it is stored (docs/benchmark-format.md)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import orjson

from miaforge.core.errors import InputError

JSON_COLUMNS = ("messages", "tools", "chat_template_kwargs")  # the fields of `Chat`, in order
# Whatever copies, hashes or withholds a chat row takes all of these, beside `text`.
CHAT_COLUMNS = ("prompt", "response", *JSON_COLUMNS)
SYSTEM_ROLES = ("system", "developer")
TURN_SEPARATOR = "\n"

# Always a `role` and a `content`, both strings; perhaps `tool_calls` and the like.
Turn = dict[str, Any]
NO_CONTENT = "no_content"  # the key of a turn whose content was null or absent, not just empty


def is_reply(turn: Turn) -> bool:
    """Whether the turn has text that the model was taught to write. A weight of 0 says no."""
    return turn["role"] == "assistant" and bool(turn["content"]) and turn.get("weight") != 0


def as_given(turn: Turn) -> Turn:
    """The turn without the empty content that stands in for none."""
    if NO_CONTENT not in turn:
        return turn
    return {key: value for key, value in turn.items() if key not in ("content", NO_CONTENT)}


def instruction_of(turn: Turn) -> str:
    """The content of a turn that has an `input`, without that input."""
    return str(turn["content"].removesuffix(f"{TURN_SEPARATOR}{turn['input']}"))


@dataclass(frozen=True, slots=True)
class Chat:
    """A conversation as a chat template takes it.

    Attributes:
        turns: The system prompt, if there is one, and every turn after it.
        tools: The descriptions of the tools that the assistant may call.
        variables: What else the template is told, such as `enable_thinking`. TRL reads them from
            the column `chat_template_kwargs`.
    """

    turns: list[Turn]
    tools: list[Any] | None = None
    variables: dict[str, Any] | None = None

    @classmethod
    def of_exchange(cls, prompt: str, response: str) -> "Chat":
        return cls(
            [{"role": "user", "content": prompt}, {"role": "assistant", "content": response}]
        )

    @classmethod
    def of_continuation(cls, opening: str, rest: str) -> "Chat":
        """Plain text of which only the rest is scored. No template applies to it."""
        first = {"role": "user", "content": opening, "opens_plain_text": True}
        return cls([first, {"role": "assistant", "content": rest}])

    @classmethod
    def of_row(cls, row: Mapping[str, Any]) -> "Chat | None":
        """The chat that a stored row holds, or None if the row is plain text."""
        if row.get("prompt") is None or row.get("response") is None:
            return None
        if not row.get("messages"):
            return cls.of_exchange(row["prompt"], row["response"])
        try:
            chat = cls(*(orjson.loads(row.get(name) or "null") for name in JSON_COLUMNS))
            # A benchmark may be a stranger's, and what is checked must be what is scored.
            sides = row["prompt"], row["response"]
            if _is_well_formed(chat) and (chat.prompt, chat.response) == sides:
                return chat
        except (ValueError, TypeError, KeyError, AttributeError):
            pass
        raise InputError(
            f"row {row.get('id')!r}: its messages do not hold its prompt and its response"
        )

    @classmethod
    def from_json(cls, text: str) -> "Chat":
        return cls(*orjson.loads(text))

    def to_json(self) -> str:
        """For where a chat must be hashable."""
        fields = [self.turns, self.tools, self.variables]
        return orjson.dumps(fields if self.variables else fields[:2]).decode()

    def with_turns(self, turns: list[Turn]) -> "Chat":
        return replace(self, turns=turns)

    @property
    def is_continuation(self) -> bool:
        return bool(self.turns) and "opens_plain_text" in self.turns[0]

    @property
    def system(self) -> str:
        return _joined([turn for turn in self.turns if turn["role"] in SYSTEM_ROLES])

    @property
    def text(self) -> str:
        """Every turn but the system prompt, which rows share without being copies."""
        return _joined(self._dialogue)

    @property
    def prompt(self) -> str:
        """What the assistant was told, in all turns."""
        return _joined([turn for turn in self._dialogue if turn["content"] and not is_reply(turn)])

    @property
    def response(self) -> str:
        """The assistant's own text, in all its turns."""
        return _joined([turn for turn in self.turns if is_reply(turn)])

    @property
    def pieces(self) -> set[str]:
        """Each turn's text, and the instruction and input of an Alpaca row on their own."""
        pieces = {turn["content"] for turn in self.turns}
        for turn in self.turns:
            if "input" in turn:
                pieces |= {instruction_of(turn), turn["input"]}
        return pieces

    def stored(self) -> dict[str, str | None]:
        """A value for each of `CHAT_COLUMNS`. A lone exchange needs no `messages`."""
        prompt, response = self.prompt, self.response
        is_lone_exchange = self == Chat.of_exchange(prompt, response)
        return {
            "prompt": prompt,
            "response": response,
            "messages": None if is_lone_exchange else orjson.dumps(self.turns).decode(),
            "tools": orjson.dumps(self.tools).decode() if self.tools else None,
            "chat_template_kwargs": orjson.dumps(self.variables).decode()
            if self.variables
            else None,
        }

    @property
    def _dialogue(self) -> list[Turn]:
        return [turn for turn in self.turns if turn["role"] not in SYSTEM_ROLES]


def _is_well_formed(chat: Chat) -> bool:
    """Whether each field has the type that it is declared with."""
    for turn in chat.turns:
        texts = turn.get("role"), turn.get("content"), turn.get("input", "")
        if not all(isinstance(text, str) for text in texts):
            return False
    return isinstance(chat.tools, list | None) and isinstance(chat.variables, dict | None)


def _joined(turns: list[Turn]) -> str:
    return TURN_SEPARATOR.join(turn["content"] for turn in turns)
