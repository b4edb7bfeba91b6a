"""The command line that a set of options stands for, to be recorded with its results."""

import json
import os
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any

from miaforge.core.declaring import Declared, Options, declared_in

_VALUES = str | int | float | date
_SECRET_FIELD = re.compile(r"api.?key|^key$|authorization|secret|password|access.?token", re.I)


def command_line(options: Options) -> str:
    """Defaults are left out, and so is --force, which could replace work when it is pasted."""
    return shlex.join(["miaforge", options.command, *flag_words(type(options), vars(options))])


def flag_words(group: type[Options], values: Mapping[str, Any]) -> list[str]:
    """The words of a command line that give the group's options these values."""
    words: list[str] = []
    for declared in declared_in(group):
        value = values[declared.name]
        is_default = type(value) is type(declared.default) and value == declared.default
        if not is_default and value is not None and declared.name != "force":
            words += _words(declared, value)
    return words


def without_secrets(fields: Any) -> Any:
    """JSON fields as they may be recorded. Some gateways take a provider's key in the request."""
    if isinstance(fields, list):
        return list(map(without_secrets, fields))
    if not isinstance(fields, dict):
        return fields
    return {
        name: "[key]" if _SECRET_FIELD.search(str(name)) else without_secrets(value)
        for name, value in fields.items()
    }


def toml_without_secrets(text: str) -> str:
    """A file of options as it may be recorded: as typed, but for its keys."""
    for secret in sorted(filter(None, set(_secrets(tomllib.loads(text)))), key=len, reverse=True):
        if secret not in text:  # it is spelt with escapes
            return "# The file holds a key, and was not recorded.\n"
        text = text.replace(secret, "[key]")
    return text


def _secrets(value: Any, name: str = "", is_secret: bool = False) -> Iterator[str]:
    is_secret = is_secret or bool(_SECRET_FIELD.search(name))
    if name == "request_fields" and isinstance(value, str) and value:
        value = json.loads(value)
    if isinstance(value, dict):
        for inner_name, inner in value.items():
            yield from _secrets(inner, inner_name, is_secret)
    elif isinstance(value, list):
        for inner in value:
            yield from _secrets(inner, "", is_secret)
    elif isinstance(value, str) and (is_secret or _is_address_with_key(name, value)):
        yield value


def _is_address_with_key(option: str, text: str) -> bool:
    return option.endswith("base_url") and ("@" in text or "?" in text)


def _words(declared: Declared, value: Any) -> Iterator[str]:
    flag = "-o" if declared.name == "output" else declared.flag
    if isinstance(value, bool):
        yield flag if value else f"--no-{flag.removeprefix('--')}"
        return
    if isinstance(value, Mapping) and declared.option.repeated:
        value = [f"{name}={_text(setting)}" for name, setting in value.items()]
    texts = list(map(_text, value if isinstance(value, list | tuple) else [value]))
    if not declared.option.repeated:
        texts = [",".join(texts)]
    for text in texts:
        if not declared.option.positional:
            yield flag
        yield _without_key(declared.name, text)


def _text(value: Any) -> str:
    """What exists only in Python, such as a table or a loaded model, is named in brackets."""
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, _VALUES):
        return str(value)
    if isinstance(value, Mapping):
        return json.dumps(dict(value))
    name = getattr(value, "name", None)
    return f"<{name if isinstance(name, str) else type(value).__name__}>"


def _without_key(option: str, text: str) -> str:
    """A user may have typed the key itself in an address, or where a variable's name belongs."""
    if option == "servers" and "=" in text:
        url, _, variable = text.partition("=")
        return f"{url}={_without_key('api_key_env', variable)}"
    if option == "request_fields" and text:
        return json.dumps(without_secrets(json.loads(text)))
    if _is_address_with_key(option, text):
        return "URL"
    if option.endswith("api_key_env") and text not in os.environ:
        return "VARIABLE"
    return text
