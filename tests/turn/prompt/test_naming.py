"""A schema is shown if the messages do not name all its keys and labels."""

import os
import time

import pytest
from support.servers import closed

from lastword.core.request import JsonSchema, Message, Options, Request
from lastword.core.vocabulary import Vocabulary
from lastword.turn.prompt.naming import names_all
from lastword.turn.prompt.prompts import Prompter
from lastword.turn.prompt.template import CHATML

PROMPTER = Prompter(CHATML, Vocabulary.of_bytes(["<|im_start|>", "<|im_end|>"], "<|im_end|>"))
TIDE = closed(port="string", height="number")
LINKED = {"items": {"$ref": "#/$defs/Tide"}, "$defs": {"Tide": closed(state={"enum": ["ebb", "flood"]})}}


def prompt_of(schema, *messages, context_size=4096):
    messages = tuple(Message("user", each) if isinstance(each, str) else each for each in messages)
    return PROMPTER.prompt(Request(messages=messages, constraint=JsonSchema(schema)), Options(), context_size).text


def is_shown(schema, *messages, **settings):
    return "# Response format" in prompt_of(schema, *messages, **settings)


@pytest.mark.parametrize(
    ("name", "naming", "not_naming"),
    [
        ("age", "Her AGE?", "The page, aged, age_limit"),
        ("due_date", "the due\n date", "the date that is due"),
        ("due_date", '{"Due_Date": ...}', "due, date"),
        ("due-date", "Due Date", "overdue date"),
        ("dueDate", "due date", "due"),
        ("dueDate", "DUEDATE", "dueDates"),
        ("HTTPStatus", "http status", "status"),
        ("CREDIT_CARD", "by credit-card", "by card"),
        ("Straße", "STRASSE", "Hauptstraße"),
        ("caféName", "Café name", "cafe name"),
        ("C++", "in c++.", "in C"),
        ("<", "a < b", "a > b"),
        ("_", "a _ b", "a b"),
    ],
)
def test_a_name_is_whole_words_in_any_case_or_spacing(name, naming, not_naming):
    for schema in (closed(**{name: "string"}), {"enum": [name, None]}):
        assert (is_shown(schema, naming), is_shown(schema, not_naming)) == (False, True)


@pytest.mark.parametrize(
    ("schema", "text", "shown"),
    [
        (TIDE, "The port?", True),
        ({"name": "tide", "schema": TIDE}, "The port?", True),
        (LINKED, "The state: ebb or flood?", False),
        (LINKED, "The state: ebb?", True),
        (LINKED, "Ebb or flood?", True),
        ({"required": ["port"]}, "Go.", True),
        ({"properties": {"port": False}}, "Go.", False),
        ({"enum": [-1, 1]}, "Say 1 or -1.", False),
        ({"enum": [-1, 1]}, "Say 1.", True),
        ({"oneOf": [{"const": "ebb"}, {"const": "flood"}]}, "Ebb?", True),
        (closed(a={"const": "ebb"}, b={"enum": ["flood"]}, c={"enum": [True, False, None, ""]}), "a, b, c", False),
        ({"type": "array", "items": {"type": "integer"}}, "Go.", False),
        ({"type": "object", "default": TIDE}, "Go.", False),
        (True, "Go.", False),
        ({"properties": 1, "required": [{}], "enum": "ab", "anyOf": [1, 2]}, "Go.", False),
    ],
)
def test_which_names_count(schema, text, shown):
    assert is_shown(schema, text) == shown


@pytest.mark.parametrize(("first", "shown"), [("The port and height?", False), ("The tide?", True)])
def test_later_turns_keep_the_start_of_the_prompt(first, shown):
    opening = [Message("assistant", "Hello."), first]
    reply = Message("assistant", '{"port": "Brest", "height": 7}')
    assert is_shown(TIDE, *opening) == shown
    for later in ([reply], [reply, "Again."], [reply, "The port and height?"]):
        assert prompt_of(TIDE, *opening, *later).startswith(prompt_of(TIDE, *opening))


def test_requests_share_the_system_message_and_the_schema():
    prompts = [prompt_of(TIDE, Message("system", "Be brief."), text) for text in ("Brest?", "Cork?")]
    assert '"height"' in os.path.commonprefix(prompts).partition("Be brief.")[2]
    assert not is_shown(TIDE, Message("system", "Give the port."), "And its height.")


def test_a_raw_prompt_stays_as_it_is():
    assert PROMPTER.prompt(Request(prompt="Go.", constraint=JsonSchema(TIDE)), Options()).text == "Go."


def test_a_schema_does_not_crowd_out_the_messages():
    schema = {"enum": [f"port {number}" for number in range(1000)]}
    assert (is_shown(schema, "Go."), is_shown(schema, "Go.", context_size=32768)) == (False, True)


def test_many_labels_and_a_long_text_take_one_pass():
    labels = [f"port_number_{number}" for number in range(5000)]
    text = "port number " * 1_000_000 + ", ".join(labels).replace("_", " ")
    began = time.process_time()
    assert names_all([Message("user", text)], {"enum": labels})
    assert not names_all([Message("user", text)], {"enum": [*labels, "port " * 10_000]})
    assert time.process_time() - began < 3


def test_of_a_long_schema_whose_keys_are_named_only_the_labels_are_shown(puppet):
    keys = {f"key{number}": {"type": "string"} for number in range(20)}
    schema = {"type": "object", "properties": keys | {"way": {"anyOf": [{"enum": ["SEA", "AIR"]}, {"type": "null"}]}}}
    server = puppet("plain", [])

    def shown(text):
        body = {"messages": [{"role": "user", "content": text}], "json_schema": schema}
        return server.http.post("/apply-template", json=body).json()["prompt"]

    assert "way is one of: SEA, AIR." in (prompt := shown(" ".join([*keys, "way"])))
    assert '"properties"' not in prompt
    assert '"properties"' in shown("way")
