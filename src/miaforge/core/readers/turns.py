"""The turns of a conversation, from the ways in which files spell them."""

import ast
import re
import warnings
from contextlib import suppress
from typing import Any

import orjson

from miaforge.core.chat import NO_CONTENT, TURN_SEPARATOR, Turn
from miaforge.core.errors import InputError
from miaforge.core.limits import MAX_RECORD_BYTES, too_long

_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function", "ipython"), "tool"),
}
# Templates and trainers read these. Other keys, such as ratings and times, are left out.
_KEPT_KEYS = ("name", "tool_calls", "tool_call_id", "reasoning_content", "reasoning", "thinking")
_TEXT_PARTS = ("text", "input_text", "output_text")
# A quoted string, or the gap between two objects, where NumPy prints no comma.
_STRING_OR_GAP = re.compile(r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)|(?<=\})\s++(?=\{)""")
_LONGEST_LITERAL = 1 << 22  # Python's parser takes about a hundred times a text's size


def checked_text(value: object, role: str, place: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{place}: the {role} is {value!r:.60}, not a string")
    if len(value) > MAX_RECORD_BYTES:
        raise too_long(place, role)
    return value


def is_missing(value: object) -> bool:
    """pandas writes a missing value as NaN, and a spreadsheet as an empty cell."""
    return value is None or value == "" or value != value


def unpacked(value: Any) -> Any:
    """The list or object that a cell holds as JSON or as pandas prints it; else the value."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(value)
    if len(value) <= _LONGEST_LITERAL:
        failures = ValueError, SyntaxError, TypeError, RecursionError, MemoryError
        with suppress(*failures), warnings.catch_warnings(action="ignore"):
            literal = _STRING_OR_GAP.sub(lambda found: found[1] or ", ", value.strip())
            return orjson.loads(orjson.dumps(ast.literal_eval(literal)))
    return value


def read_list(value: Any, role: str, place: str) -> list[Any]:
    """A list, which is empty if the value is missing."""
    items = [] if is_missing(value) else unpacked(value)
    if isinstance(items, str) and items.lstrip().startswith("["):
        raise InputError(
            f"{place}: the {role} is no valid JSON list (a spreadsheet cuts long cells short): "
            f"{value!r:.60}"
        )
    if not isinstance(items, list):
        raise InputError(f"{place}: the {role} must be a list, not {value!r:.60}")
    return items


def read_turns(value: Any, place: str) -> list[Turn]:
    return [_turn(unpacked(turn), place) for turn in read_list(value, "conversation", place)]


def read_tools(value: Any, place: str) -> list[Any] | None:
    tools = [unpacked(tool) for tool in read_list(value, "tools", place)]
    return _plain_json(tools, place) or None


def read_variables(value: Any, place: str) -> dict[str, Any] | None:
    variables = {} if is_missing(value) else unpacked(value)
    if not isinstance(variables, dict):
        raise InputError(f"{place}: chat_template_kwargs must be an object, not {value!r:.60}")
    return _plain_json(variables, place) or None


def has_content(turn: dict[str, Any]) -> bool:
    """Whether a turn as a file gives it has any key in which a message could stand."""
    return not turn.keys().isdisjoint(("content", "value", *_KEPT_KEYS))


def is_turn(value: object) -> bool:
    return isinstance(value, dict) and ("role" in value or "from" in value)


def _turn(given: Any, place: str) -> Turn:
    if not is_turn(given):
        raise InputError(
            f"{place}: a turn needs 'role' and 'content', or 'from' and 'value', "
            f"and one is {given!r:.60}"
        )
    speaker = str(given.get("role") or given.get("from")).strip().lower()
    if speaker not in _ROLES:
        raise InputError(
            f"{place}: a turn's role is {speaker!r:.40}; use system, user, assistant or tool"
        )
    extras = {key: given[key] for key in _KEPT_KEYS if given.get(key)}
    if not has_content(given) and len(given) > 1:  # its text is under some other key
        raise InputError(f"{place}: a turn has no 'content' or 'value': {given!r:.60}")
    content = given.get("value") if given.get("content") is None else given["content"]
    if speaker == "function_call":  # ShareGPT writes the calls as the turn's text
        calls = unpacked(content)
        calls = calls if isinstance(calls, list) else [calls]
        extras["tool_calls"] = [{"type": "function", "function": call} for call in calls]
        content = None
    turn: Turn = {"role": _ROLES[speaker], **_content(content, place)}
    if content is None or (given.get(NO_CONTENT) and not turn["content"]):
        turn[NO_CONTENT] = True
    if given.get("weight") == 0:
        turn["weight"] = 0
    task_input = given.get("input")
    if isinstance(task_input, str) and turn["content"].endswith(TURN_SEPARATOR + task_input):
        turn["input"] = task_input  # an Alpaca row that was exported
    if isinstance(given.get("omitted"), str):
        turn["omitted"] = given["omitted"]
    return turn | _plain_json(extras, place) if extras else turn


def _content(content: Any, place: str) -> dict[str, str]:
    """The text parts, joined. `omitted` names the kind of another part, such as an image."""
    if not isinstance(content, list):
        return {"content": checked_text("" if content is None else content, "turn", place)}
    texts, omitted = [], {}
    for part in content:
        if not isinstance(part, dict):
            texts.append(checked_text(part, "part of a turn", place))
        elif part.get("type", "text") in _TEXT_PARTS:
            texts.append(checked_text(part.get("text"), "text of a turn", place))
        else:
            omitted = {"omitted": str(part["type"])[:40]}
    return {"content": "".join(texts), **omitted}


def _plain_json(value: Any, place: str) -> Any:
    try:
        return orjson.loads(orjson.dumps(value))
    except TypeError as error:
        raise InputError(
            f"{place}: a tool, a call or a variable is not plain JSON ({error})"
        ) from error
