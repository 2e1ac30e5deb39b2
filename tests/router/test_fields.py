"""A large body is skimmed, and must give what the child's parser gives."""

import asyncio

import pytest

from lastword.router.fields import top_fields
from lastword.server.http.routing import MAX_VALUES, parsed

LONG = "x" * 200_000


@pytest.mark.parametrize(
    "body",
    [
        r'{"a": "LONG", "model": "b"}',
        r'{"model": "a", "x": "LONG", "model": "b"}',
        r'{"model": "b", "x": [{"model": "LONG"}, {"model": "a"}], "y": {"model": "a"}}',
        r'{"x": "LONG\\", "model" : "b", "y": "\", \"model\": \"a"}',
        r'{"x": "LONG]}", "mod\u0065l": "\u0062\n\ud83d", "y": "model"}',
        '\ufeff{"x": "LONG", "model": null, "keep_alive": -1.5e3, "messages": [ ], "prompt": ""}',
    ],
)
def test_the_fields_are_those_of_the_parser(body):
    text = body.replace("LONG", LONG).encode()
    whole, skimmed = parsed(text, MAX_VALUES), asyncio.run(top_fields(text))
    assert set(skimmed) == set(whole)
    assert {key: value for key, value in skimmed.items() if value is not ...}.items() <= whole.items()
    assert skimmed["model"] == whole["model"]


@pytest.mark.parametrize("body", ['{"a": "LONG', '{"a": "LONG\\', '["model", "LONG"]', "LONG"])
def test_a_broken_body_names_no_model(body):
    assert "model" not in asyncio.run(top_fields(body.replace("LONG", LONG).encode()))
