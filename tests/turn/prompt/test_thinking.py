"""Every effort, and thinking on and off, works on every template."""

import json
import os
from pathlib import Path

import pytest
from support.families import FAMILIES
from support.turns import QUESTION, from_template

from lastword.core.request import EFFORTS, Options, Request
from lastword.turn.layout import Start

DATA = Path(os.environ.get("LASTWORD_TEST_DATA", "absent"))
FACTS = json.loads((DATA / "template-facts.json").read_text()) if DATA.exists() else {}
ON, OFF = ({"chat_template_kwargs": {"enable_thinking": switch}} for switch in (True, False))
OPEN = (Start.MAY_REASON, Start.REASONING)
PICKY = """{% set level = reasoning_effort | default('xhigh') %}
{% if level not in ['low', 'medium', 'xhigh'] or enable_thinking is false %}{{ raise_exception('no') }}{% endif %}
Level {{ level }}.
"""


def prompt_of(prompter, **options):
    return prompter.prompt(Request(messages=QUESTION), Options(**options))


def published(name):
    return from_template((DATA / "templates" / name).read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", [name for name, facts in FACTS.items() if facts["chat"]])
def test_every_effort_and_switch(name):
    prompter = published(name)
    on, off = prompt_of(prompter, **ON), prompt_of(prompter, **OFF)
    for effort in (*EFFORTS, "ultra"):
        prompt = prompt_of(prompter, reasoning_effort=effort)
        assert prompt.start is on.start, effort
        assert all(note.startswith("reasoning_effort: ") for note in prompt.notes)
        assert prompt_of(prompter, reasoning_effort=effort, **OFF) == off
    assert prompt_of(prompter, reasoning_effort="none") == off
    if FACTS[name]["reasoning_open"]:
        assert on.start in OPEN


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize(
    ("name", "options", "shown", "notes"),
    [
        ("tencent-Hy3", ON, "reasoning_effort:high", 0),
        ("tencent-Hy3", {"reasoning_effort": "medium"}, "reasoning_effort:high", 1),
        ("tencent-Hy3", {"reasoning_effort": "minimal"}, "reasoning_effort:low", 1),
        ("tencent-Hy3", {"reasoning_effort": "high"} | OFF, "reasoning_effort:no_think", 0),
        ("IFM-K2-Horizon", {"reasoning_effort": "low"}, "<ifm|think>", 1),
        ("Kimi-K3", {"reasoning_effort": "low"}, "thinking_effort=low", 0),
        ("MiniMax-M3", OFF, "mode: disabled", 0),
        ("thinkingmachines-Inkling", OFF, "level: 0<", 0),
        ("openai-gpt-oss-120b", OFF, "Reasoning: medium", 0),
    ],
)
def test_a_template_is_told_in_its_own_words(name, options, shown, notes):
    prompt = prompt_of(published(f"{name}.jinja"), **options)
    assert (shown in prompt.text, len(prompt.notes)) == (True, notes), prompt.text


def test_a_template_that_refuses_high_and_off_is_still_detected_and_obeyed(puppet):
    template = PICKY + FAMILIES["qwen3.5"].template
    server = puppet("qwen3.5", ["Hm.", "\n", "</think>", "\n\n", "Yes."], template=template)
    assert server.service.prompter.format == puppet("qwen3.5", []).service.prompter.format
    body = {"messages": [{"role": "user", "content": "Go."}], "temperature": 0, "output_config": {"effort": "high"}}
    reply = server.http.post("/v1/messages", json=body).json()
    assert [block["type"] for block in reply["content"]] == ["thinking", "text"]
    assert reply["lastword"]["notes"][0].endswith("with 'high', and got the nearest level, 'xhigh'")
    assert "Level low." in prompt_of(server.service.prompter, reasoning_effort="minimal").text
    assert server.plain(enable_thinking=False).reasoning == ""
