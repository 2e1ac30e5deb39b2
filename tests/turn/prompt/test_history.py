"""Conversations as clients send them, and tokenizers as models ship them."""

import pytest
from support.ggufs import FAMILIES
from support.servers import tool
from support.turns import from_template

from lastword.core.request import Message, Options, Request
from lastword.core.vocabulary import Vocabulary

CALL = {"id": "call_1", "type": "function", "function": {"name": "tide", "arguments": '{"port": "Zbrest"}'}}
HISTORY = [
    {"role": "developer", "content": [{"type": "text", "text": "Zrules"}, {"type": "text", "text": "Zmore"}]},
    {"role": "user", "content": "Zquestion"},
    {"role": "system", "content": "Zlate"},
    {"role": "assistant", "content": None, "reasoning": "Zplan", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "call_1", "content": "Zhigh"},
]


@pytest.mark.parametrize("family", FAMILIES)
def test_nothing_that_the_client_sent_is_dropped(puppet, family):
    body = {"messages": HISTORY, "tools": [tool("tide", port="string"), {"function": {"name": "Zbare"}}]}
    prompt = puppet(family, []).http.post("/apply-template", json=body).json()["prompt"]
    wanted = ["Zrules\nZmore", "Zquestion", "Zlate", "Zbrest", "Zhigh", "Zbare", *["Zplan"] * (family != "plain")]
    assert [text for text in wanted if text not in prompt] == []
    assert "None" not in prompt
    assert '\\"' not in prompt


@pytest.mark.parametrize("family", FAMILIES)
def test_an_ordinary_prompt_has_the_models_own_tokens_and_one_start_token(puppet, family):
    server = puppet(family, [])
    prompt = server.service.prompt(Request(messages=(Message("user", "Is 1 < 2, or <b>not</b>?"),)))
    assert prompt.tokens == server.http.post("/tokenize", json={"content": prompt.text}).json()["tokens"]
    assert not FAMILIES[family].bos or prompt.tokens.count(server.service.vocabulary.bos) == 1


def test_a_message_that_the_template_leaves_out_is_noted():
    prompter = from_template("{{ messages[-1].content }}\nReply:")
    messages = (Message("user", "Remember the lighthouse"), Message("assistant", "I will"), Message("user", "Go on"))
    notes = prompter.prompt(Request(messages=messages), Options()).notes
    assert [note[-11:] for note in notes] == ["messages[0]", "messages[1]"]


def test_a_tokenizer_that_adds_a_space_does_not_add_one_inside_a_text():
    pieces = [*(bytes([byte]) for byte in range(256)), b"<end>"]
    vocabulary = Vocabulary(pieces, [256], lambda text, _: list(f" {text}".encode()), ends=[256])
    assert vocabulary.decode(vocabulary.encode("a <end> b")) == b"a <end> b"
    assert vocabulary.decode(vocabulary.encode_prompt("a <", "end>")) == b" a <end>"
