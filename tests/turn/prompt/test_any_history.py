"""Whatever agents make of a history renders on every template, and loses no text without a note."""

import json
import os
import random
import re
from functools import cache
from itertools import count
from pathlib import Path

import pytest
from support.turns import from_template

from lastword.core.request import Call, Message, Options, Request, Tool
from lastword.turn.prompt.mending import NO_RESULT

STRICT = """{% set ns = namespace(next='user', open=[], ids=[]) %}{{ tools | tojson if tools }}
{% for message in messages %}
  {% if message.role == 'system' and loop.first %}
  {% elif message.role == 'tool' %}
    {% if [message.tool_call_id] != ns.open[:1] %}{{ raise_exception('a stray result') }}{% endif %}
    {% set ns.open = ns.open[1:] %}
  {% elif message.role != ns.next or ns.open or not (message.content or message.tool_calls) %}
    {{ raise_exception('out of turn') }}
  {% elif not message.tool_calls %}
    {% set ns.next = 'user' if ns.next == 'assistant' else 'assistant' %}
  {% endif %}
<|{{ message.role }}|>{{ message.content }}{% for call in message.tool_calls %}
    {% if call.id in ns.ids or not call.id %}{{ raise_exception('a bad id') }}{% endif %}
    {% set ns.open, ns.ids = ns.open + [call.id], ns.ids + [call.id] %}
<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>
{% endfor %}<|im_end|>{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}"""
"""It refuses all but a flawless history."""
FORGETFUL = "{% for message in messages[-3:] %}<|{{ message.role }}|>{{ message.content[:60] }}\n{% endfor %}"
DATA = Path(os.environ.get("LASTWORD_TEST_DATA", "absent"))
FACTS = json.loads((DATA / "template-facts.json").read_text()) if DATA.exists() else {}
FILES = {path.name: path for path in sorted((Path(__file__).parents[2] / "support" / "templates").iterdir())}
FILES |= {name: DATA / "templates" / name for name, facts in FACTS.items() if facts["chat"]}
OWN = {"strict": STRICT, "forgetful": FORGETFUL}
TOOLS = tuple(
    Tool(name, "", {"type": "object", "properties": {"port": {"type": "string"}}}) for name in ("tide", "ebb")
)
ROUNDS = 20


@cache
def prompter_of(name):
    return from_template(OWN.get(name) or FILES[name].read_text(encoding="utf-8"))


def prompt_of(name, *messages, tools=TOOLS, **options):
    return prompter_of(name).prompt(Request(messages=messages, tools=tools), Options(**options))


def history(letters, pick=None):
    """System, User, Assistant, Calls, Text beside calls, Result; small letters are empty, and `c` makes two calls."""
    words, ids, waiting, messages = (f"Zw{n}x" for n in count()), (f"call_{n}" for n in count()), [], []

    def id_or_slip(right):
        return pick.choice(["", "call_0", "lost"]) if pick and pick.random() < 0.2 else right

    for letter in letters:
        if letter in "CcT":
            arguments = [json.dumps({"port": next(words)}) for _ in range(1 + (letter == "c"))]
            calls = [Call(id_or_slip(next(ids)), tool.name, text) for tool, text in zip(TOOLS, arguments, strict=False)]
            waiting = [call.id for call in calls]
            reasoning = "Hm." if pick and pick.random() < 0.3 else ""
            messages.append(Message("assistant", next(words) if letter == "T" else "", reasoning, tuple(calls)))
        elif letter in "Rr":
            call_id = id_or_slip(waiting.pop(0) if waiting else "lost")
            messages.append(Message("tool", next(words) if letter == "R" else "", call_id=call_id))
        else:
            role = {"s": "system", "u": "user", "a": "assistant"}[letter.lower()]
            reasoning = "Hm." if role == "assistant" and pick and pick.random() < 0.3 else ""
            messages.append(Message(role, next(words) if letter.isupper() else "", reasoning))
    return messages


def histories(seed):
    pick = random.Random(seed)
    for letters in ("SUCRU", "UCU", "SRAU", "SCR", "AU", "S", "A", "UaU", "Uc", "UcR", "UCUR", "UCSRS", "UAA", "u"):
        yield letters, history(letters)
    yield "a long loop", history("SU" + "CRTRAU" * 3)
    for _ in range(ROUNDS):
        letters = "".join(pick.choices("SUUUAACcTRRRRsuar", k=pick.choice([*range(1, 10), 16])))
        yield letters, history(letters, pick)


def unseen(messages, prompt):
    shown = prompt.text + (prompt.continued or "")
    for index, message in enumerate(messages):
        if message.content not in shown:
            yield f"the text of messages[{index}]"
        for number, call in enumerate(message.calls):
            if json.loads(call.arguments)["port"] not in shown:
                yield f"the arguments of call {number} of messages[{index}]"


@pytest.mark.parametrize("name", [*OWN, *FILES])
def test_any_history_renders_and_the_notes_name_just_what_is_lost(name):
    for number, (letters, messages) in enumerate(histories(name)):
        prompt = prompt_of(name, *messages, tools=TOOLS if number % 4 < 3 else ())
        noted = re.findall(r"the (?:text|arguments) of .*?\]", " ".join(prompt.notes))
        if name == "forgetful":  # Where it cuts a text short, the word may still be there.
            assert set(noted) >= set(unseen(messages, prompt)), letters
        else:
            assert noted == list(unseen(messages, prompt)), letters
        assert not re.search(r"q\d{12}", prompt.text)
        assert name != "strict" or not noted, letters


@pytest.mark.parametrize("name", ["strict", *FILES])
def test_a_well_formed_history_is_not_mended(name):
    for letters in ("SUAU", "UCRAU", "SUTRcRR", "SU" + "CRAU" * 4):
        text = prompt_of(name, *history(letters)).text
        assert not re.search("has no result|Noted|Go ahead|not shown|call0000", text)


def test_an_interrupted_loop_keeps_its_calls_and_results_in_the_templates_own_markup():
    text = prompt_of("strict", *history("UcRU")).text
    assert text.count("<tool_call>") == 2
    assert f"<|tool|>Zw3x<|im_end|><|tool|>{NO_RESULT}<|im_end|><|assistant|>Noted.<|im_end|><|user|>Zw4x" in text


def test_final_calls_without_results_are_noted():
    prompt = prompt_of("qwen3.jinja", *history("UT"))
    assert (prompt.continued, NO_RESULT in prompt.text) == (None, True)
    assert prompt.notes == ("no results follow the calls of messages[1], and the model is told so",)


@pytest.mark.parametrize("id", ["", "same"])
def test_results_keep_their_tools_names_when_ids_do_not_tell(id):
    calls, result = tuple(Call(id, tool.name, "{}") for tool in TOOLS), Message("tool", "High.", call_id=id)
    messages = [Message("user", "Go."), *[Message("assistant", calls=calls), result, result] * 2]
    assert re.findall(r"response:(\w+)", prompt_of("gemma4.jinja", *messages).text) == ["tide", "ebb"] * 2


@pytest.mark.parametrize("text", ["好", "user", '"\\'])
@pytest.mark.parametrize("size", [5, 21])
def test_a_loss_is_noted_although_the_same_words_stand_elsewhere(text, size):
    prompter = from_template("{% for m in messages %}<|{{ m.role }}|>{{ m.content if loop.index != 4 }}{% endfor %}")
    messages = tuple(Message("assistant" if index % 2 else "user", text) for index in range(size))
    notes = prompter.prompt(Request(messages=messages), Options()).notes
    assert notes == ("the chat template leaves out the text of messages[3]",)


@pytest.mark.parametrize("name", ["strict", *FILES])
def test_numbers_in_earlier_calls_keep_their_digits(name):
    numbers = ["19.90", "12345678901234567.89", "1e3", "0.25"]
    call = Call("call_1", "tide", '{"a": 19.90, "b": [12345678901234567.89, {"c": 1e3}], "d": 0.25}')
    messages = Message("user", "Go."), Message("assistant", calls=(call,)), Message("tool", "High.", call_id="call_1")
    text = prompt_of(name, *messages).text
    assert [number for number in numbers if not re.search(rf"(?<![\w'])(?<!: \"){re.escape(number)}(?!\w)", text)] == []


@pytest.mark.parametrize("arguments", ['{"a": "cut', "[1]", '{"a": "\\ud83c"}', '{"a":' * 300 + "1" + "}" * 300])
def test_arguments_that_are_no_usable_object_are_shown_as_text(arguments):
    prompt = prompt_of(
        "qwen3.5.jinja", Message("user", "Go."), Message("assistant", calls=(Call("1", "f", arguments),))
    )
    assert arguments in prompt.text


EARLIER = Message("user", "Go."), Message("assistant", "Done.", "Zplan"), Message("user", "Again.")


@pytest.mark.parametrize("name", ["lfm2.5.jinja", *(n for n in FILES if re.match("GLM-4.7|LFM2.5-8B|NVIDIA.*-3-", n))])
def test_earlier_reasoning_is_kept_unless_the_client_says_otherwise(name):
    assert "Zplan" in prompt_of(name, *EARLIER).text
    own = {"preserve_thinking": False, "clear_thinking": True, "truncate_history_thinking": True}
    for variables in (own, {"preserve_reasoning": False}):
        assert "Zplan" not in prompt_of(name, *EARLIER, chat_template_kwargs=variables).text


def test_templates_get_llama_servers_variables():
    prompter = from_template("{{ messages[0].content }}|{{ drop_thinking }}|{{ reasoning_strength }}|{{ date_string }}")
    text = prompter.prompt(Request(messages=EARLIER[:1]), Options(reasoning_effort="low")).text
    assert re.fullmatch(r"Go\.\|False\|low\|\d\d \w{3} \d{4}", text)


def test_the_effort_default_is_no_effort():
    assert prompt_of("harmony.jinja", *EARLIER, reasoning_effort="default") == prompt_of("harmony.jinja", *EARLIER)
    server = Options(reasoning_effort="high", chat_template_kwargs={"enable_thinking": False})
    assert server.overridden_by(Options(reasoning_effort="default")) == server
