"""A benchmark may be a stranger's, so a stored chat of the wrong shape gets a clear error."""

import json

import pytest

from miaforge.core.chat import Chat
from miaforge.core.errors import InputError

EXCHANGE = Chat.of_exchange("Why?", "Because.").turns


def row_with(**columns):
    stored = {name: json.dumps(value) for name, value in ({"messages": EXCHANGE} | columns).items()}
    return {"id": "first", "prompt": "Why?", "response": "Because.", **stored}


@pytest.mark.parametrize(
    "columns",
    [
        {"messages": [{"role": "system"}, *EXCHANGE]},
        {"messages": [{"role": ["user"], "content": ""}, *EXCHANGE]},
        {"tools": 5},
        {"chat_template_kwargs": ["enable_thinking"]},
    ],
)
def test_a_chat_of_the_wrong_shape_is_refused(columns):
    with pytest.raises(InputError, match="row 'first'"):
        Chat.of_row(row_with(**columns))


def test_a_whole_chat_is_read_as_it_was_stored():
    turns = [{"role": "system", "content": "Be brief."}, *EXCHANGE]
    chat = Chat(turns, [{"name": "search"}], {"enable_thinking": False})
    assert Chat.of_row(chat.stored()) == chat
