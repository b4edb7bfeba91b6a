"""The layouts of chat files: how each is recognised, and how its records become a `Chat`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from miaforge.core.chat import TURN_SEPARATOR, Chat, Turn
from miaforge.core.errors import InputError
from miaforge.core.readers.turns import (
    checked_text,
    has_content,
    is_missing,
    is_turn,
    read_list,
    read_tools,
    read_turns,
    read_variables,
    unpacked,
)

Parts = Mapping[str, Any]  # a record's values by the part that they play, such as "prompt"
UsualNames = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True, eq=False)
class Layout:
    """A file fits a layout if it has a column for each required part.

    Attributes:
        name: What messages call it.
        required: The usual column names of each part that it must have.
        optional: The same for the parts that it may have.
        read_turns: The turns that a record's parts hold, given the record's place. Plain text
            has none.
    """

    name: str
    required: UsualNames
    optional: UsualNames
    read_turns: Callable[[Parts, str], list[Turn]] | None = None

    @property
    def is_exchange(self) -> bool:
        return self.required.keys() == {"prompt", "response"}

    def read(self, parts: Parts, place: str) -> Chat | None:
        if self.read_turns is None:
            return None
        turns = self.read_turns(parts, place)
        has_system_turn = bool(turns) and turns[0]["role"] == "system"
        if not is_missing(parts.get("system")) and not has_system_turn:
            system = checked_text(parts["system"], "system prompt", place)
            turns = [{"role": "system", "content": system}, *turns]
        tools = read_tools(parts.get("tools"), place)
        return Chat(turns, tools, read_variables(parts.get("chat_template_kwargs"), place))


@dataclass(frozen=True)
class FoundColumns:
    """A record's layout, and the file's name for each part that it has."""

    layout: Layout
    names: Mapping[str, str]

    def parts_of(self, record: Mapping[str, Any]) -> Parts:
        return {part: record[name] for part, name in self.names.items()}


def with_turns_unpacked(parts: Parts) -> Parts:
    """A prompt or a response whose text spells out turns is read as those turns."""
    sides = {side: unpacked(parts[side]) for side in parts.keys() & {"prompt", "response"}}
    return {**parts, **{side: value for side, value in sides.items() if _holds_turns(value)}}


def _holds_turns(value: Any) -> bool:
    turns = value if isinstance(value, list) else [value]
    return bool(turns) and all(is_turn(turn) and has_content(turn) for turn in turns)


def _conversation(parts: Parts, place: str) -> list[Turn]:
    return read_turns(parts["messages"], place)


def _exchange(parts: Parts, place: str) -> list[Turn]:
    """A prompt and a response, each a text or a list of turns, after any history."""
    # A row without a reply is counted when it is scored, as it is in a list of turns.
    reply = "" if is_missing(parts["response"]) else parts["response"]
    response = _side(reply, "assistant", "response", place)
    if response and response[0]["role"] in ("system", "user"):
        return response  # many preference files repeat the prompt inside each response
    if "prompt" not in parts:
        raise InputError(
            f"{place}: the response has no prompt; name one with --prompt-column, "
            "or read it as plain text with --text-column"
        )
    prompt = _side(parts["prompt"], "user", "prompt", place)
    if prompt and not is_missing(parts.get("input")):
        prompt[-1] = _with_input(prompt[-1], checked_text(parts["input"], "input", place))
    return [*_history(parts.get("history"), place), *prompt, *response]


def _with_input(turn: Turn, task_input: str) -> Turn:
    """Joined as LLaMA-Factory joins them. Alpaca's own format needs them apart."""
    if not turn["content"]:
        return {**turn, "content": task_input}
    content = f"{turn['content']}{TURN_SEPARATOR}{task_input}"
    return {**turn, "content": content, "input": task_input}


def _preferred_exchange(parts: Parts, place: str) -> list[Turn]:
    return _exchange(with_turns_unpacked(parts), place)


def _stored_turns(parts: Parts, place: str) -> list[Turn]:
    if is_missing(parts["messages"]):
        return _exchange(parts, place)
    return _conversation(parts, place)


def _side(value: Any, speaker: str, part: str, place: str) -> list[Turn]:
    if is_turn(value):
        return read_turns([value], place)
    if isinstance(value, list) and all(is_turn(unpacked(turn)) for turn in value):
        return read_turns(value, place)
    return [{"role": speaker, "content": checked_text(value, part, place)}]


def _history(value: Any, place: str) -> list[Turn]:
    turns = []
    for entry in read_list(value, "history", place):
        if isinstance(entry, list) and len(entry) == 2:
            texts = (checked_text(text, "text in the history", place) for text in entry)
            turns += Chat.of_exchange(*texts).turns
        else:
            turns += read_turns([entry], place)
    return turns


TEXT_NAMES = ("text", "input", "snippet")
_FOR_THE_TEMPLATE: UsualNames = {part: (part,) for part in ("tools", "chat_template_kwargs")}
_BESIDE_TURNS: UsualNames = {"system": ("system", "system_prompt"), **_FOR_THE_TEMPLATE}
_BESIDE_EXCHANGE: UsualNames = {**_BESIDE_TURNS, "history": ("history",)}

PLAIN_TEXT = Layout("texts", {"text": TEXT_NAMES}, {})
MESSAGES = Layout(
    "messages", {"messages": ("messages", "conversation")}, _BESIDE_TURNS, _conversation
)
SHAREGPT = Layout("ShareGPT", {"messages": ("conversations",)}, _BESIDE_TURNS, _conversation)
PROMPT_AND_RESPONSE = Layout(
    "prompt and response",
    {"prompt": ("prompt",), "response": ("response",)},
    {**_BESIDE_EXCHANGE, "text": ("text",)},  # as a benchmark stores lone exchanges
    _exchange,
)
PROMPT_AND_COMPLETION = Layout(
    "prompt and completion",
    {"prompt": ("prompt",), "response": ("completion",)},
    _BESIDE_EXCHANGE,
    _exchange,
)
QUESTION_AND_ANSWER = Layout(
    "question and answer",
    {"prompt": ("question", "query"), "response": ("answer", "response")},
    _BESIDE_EXCHANGE,
    _exchange,
)
INPUT_AND_OUTPUT = Layout(
    "input and output", {"prompt": ("input",), "response": ("output",)}, _BESIDE_EXCHANGE, _exchange
)
ALPACA = Layout(
    "Alpaca",
    {"prompt": ("instruction",), "response": ("output", "response")},
    {"input": ("input", "context"), **_BESIDE_EXCHANGE},
    _exchange,
)
PREFERENCE_PAIRS = Layout(
    "preference pairs",
    {"response": ("chosen",), "rejected": ("rejected",)},
    {"prompt": ("prompt", "question", "instruction", "conversations"), **_BESIDE_EXCHANGE},
    _preferred_exchange,
)
# A benchmark's own data file, or an export of it, in which `input` is the text.
STORED = Layout(
    "stored chat rows",
    {part: (part,) for part in ("prompt", "response", "messages")} | {"text": ("text", "input")},
    _FOR_THE_TEMPLATE,
    _stored_turns,
)
LAYOUTS = (
    STORED,
    MESSAGES,
    SHAREGPT,
    PROMPT_AND_RESPONSE,
    PROMPT_AND_COMPLETION,
    QUESTION_AND_ANSWER,
    ALPACA,
    INPUT_AND_OUTPUT,
    PREFERENCE_PAIRS,
    PLAIN_TEXT,
)
