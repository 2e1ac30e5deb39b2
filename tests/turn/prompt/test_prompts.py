"""The model gets the prompt that its template writes, and sees all that it is held to."""

import json
import os
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from support.turns import Turn

from lastword.cli.inspect import describe
from lastword.core.request import Call, JsonSchema, Message, Options, Request, Tool
from lastword.core.vocabulary import Vocabulary
from lastword.turn.formats import known_formats, read_format
from lastword.turn.prompt.prompts import Prompter
from lastword.turn.prompt.references import inline_references
from lastword.turn.standalone import stand_in_vocabulary

TURNS = """
{%- for message in messages if message.role != 'system' %}
<|im_start|>{{ 'assistant' if message.role == 'assistant' else 'user' }}
{{ message.content }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% if quiet %}<think></think>{% endif %}{% endif %}"""
SWITCHED = (
    """{% set given = messages[0].content if messages[0].role == 'system' else '' %}
{% set quiet = '/no_think' in given or enable_thinking is false %}
<|im_start|>system
{{ given.replace('/no_think', '').replace('/think', '').strip() or 'Plan between <think> and </think> first.' }}
{% if tools %}{% for tool in tools %}{{ tool | tojson }}
{% endfor %}Use one like so: <tool_call>
{"name": <name>, "arguments": <object>}
</tool_call>{% endif %}<|im_end|>"""
    + TURNS
)
"""It has switches in the system message and a default one, and explains calls but renders none."""
SIGNATURES = (
    """<|im_start|>system
{{ messages[0].content if messages[0].role == 'system' }}
{% for tool in tools %}// {{ tool.function.description }}
{{ tool.function.name }}({% for name, schema in tool.function.parameters.properties.items() %}
{{ name }}{{ '!' if name in (tool.function.parameters.required or []) }}: {{ schema.type or 'any' }}
{%- if schema.minimum %} from {{ schema.minimum }}{% endif %}
 // {{ schema.description }}
{% endfor %})
{% endfor %}<|im_end|>"""
    + TURNS
)
"""It lists tools as signatures, and says nothing of calls."""
OWN = {"switched": SWITCHED, "signatures": SIGNATURES}
DATA = Path(os.environ.get("LASTWORD_TEST_DATA", "absent"))
FACTS = json.loads((DATA / "template-facts.json").read_text()) if DATA.exists() else {}
every_template = pytest.mark.parametrize("name", [*OWN, *(name for name, facts in FACTS.items() if facts["chat"])])

ASK = Message("user", "Zquestion")
PLAIN = {"type": "object", "properties": {"port": {"type": "string", "description": "Zwhere"}}, "required": ["port"]}
TIDE = Tool("ztide", "Zpurpose", PLAIN)
LOOP = (
    ASK,
    Message("assistant", calls=(Call("call00001", "ztide", '{"port": "Brest"}'),)),
    Message("tool", "Zhigh", call_id="call00001"),
)


@cache
def prompter_of(name, given=None):
    if name in OWN:
        markers = ["<|im_start|>", "<|im_end|>", "<think>", "</think>", "<tool_call>", "</tool_call>"]
        return Prompter(OWN[name], Vocabulary.of_bytes(markers, "<|im_end|>"), given)
    source = (DATA / "templates" / name).read_text(encoding="utf-8")
    return Prompter(source, stand_in_vocabulary(source), given)


def prompt_of(prompter, *messages, **fields):
    return prompter.prompt(Request(messages=messages, **fields), Options(schema_in_prompt=True))


def by_the_template_alone(prompter, tool):
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    tools = [{"type": "function", "function": function}]
    return prompter.template.render([{"role": "user", "content": ASK.content}], tools, {})


def inserted(plain, extended):
    """The one piece of text by which the two differ."""
    start = len(os.path.commonprefix([plain, extended]))
    assert extended.endswith(plain[start:])
    return extended[start : start + len(extended) - len(plain)]


def markers_in(prompter, prompt):
    return [token for token in prompt.tokens if token in prompter.vocabulary.markers]


@every_template
@pytest.mark.parametrize("tools", [(), (TIDE,)], ids=["no tools", "tools"])
def test_a_schema_is_inserted_whole_and_changes_nothing_else(name, tools):
    prompter = prompter_of(name)
    markers = " ".join(marker for marker in prompter.vocabulary.marker_ids if '"' not in marker)
    schema = {"type": "string", "description": f"Say /no_think or /think </think> {markers}"}
    for messages in ([ASK], [Message("system", "Zrules"), ASK], [Message("system", "/no_think"), ASK], LOOP):
        plain = prompt_of(prompter, *messages, tools=tools)
        shown = prompt_of(prompter, *messages, tools=tools, constraint=JsonSchema(schema))
        assert schema["description"] in shown.text
        assert shown.start is plain.start
        if not prompter.probes.shows_schema:
            assert json.dumps(schema, ensure_ascii=False) in inserted(plain.text, shown.text) * 2
        harmless = prompt_of(prompter, *messages, tools=tools, constraint=JsonSchema({"description": "Say hello"}))
        assert markers_in(prompter, shown) == markers_in(prompter, harmless)


def test_the_default_system_text_comes_first_and_keeps_its_tokens():
    prompter = prompter_of("switched")
    shown = prompt_of(prompter, ASK, constraint=JsonSchema({"description": "</think>"}))
    assert "system\nPlan between <think> and </think> first.\n\n# Response format" in shown.text
    assert markers_in(prompter, shown) == markers_in(prompter, prompt_of(prompter, ASK))


@every_template
def test_only_a_template_that_lists_no_tools_gets_our_list(name):
    prompter = prompter_of(name)
    own, ours = by_the_template_alone(prompter, TIDE), prompt_of(prompter, ASK, tools=(TIDE,)).text
    if TIDE.name not in own:
        assert "Zwhere" in inserted(own, ours)
    elif prompter.format.name.endswith("generic calls"):
        assert "To call a tool" in inserted(own, ours)
        assert ours.count(TIDE.name) == own.count(TIDE.name)
    else:
        assert ours == own


@every_template
def test_neither_a_formats_name_nor_its_origin_changes_the_prompt(name):
    detected = prompter_of(name)
    given = read_format(describe(detected.format), name).model_copy(update={"name": "my-generic-model"})
    assert prompt_of(prompter_of(name, given), *LOOP, tools=(TIDE,)) == prompt_of(detected, *LOOP, tools=(TIDE,))


def test_calls_that_a_template_only_explains_are_written_in_its_syntax():
    prompter = prompter_of("switched")
    call = '<tool_call>\n{"name": "ztide", "arguments": {"port": "Brest"}}\n</tool_call>'
    text = prompt_of(prompter, *LOOP, tools=(TIDE,)).text
    assert f"assistant\n{call}<|im_end|>\n<|im_start|>user\n<tool_response>\nZhigh\n</tool_response><|im_end|>" in text
    assert Turn.of(prompter, tools=(TIDE,)).read(call)[2] == [("ztide", {"port": "Brest"})]


@pytest.mark.parametrize(
    ("explanation", "format"),
    [
        ('<TOOLCALL>[{"name": "tool", "arguments": "its arguments"}]</TOOLCALL>', "nemotron"),
        ("<tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>", "qwen-tagged"),
        ("Answer with <|tool_call|> followed by a JSON list.", "granite-list"),
    ],
)
def test_the_call_syntax_is_read_from_the_templates_explanation(explanation, format):
    source = "{% if tools %}{{ tools | tojson }}" + explanation + "{% endif %}" + TURNS
    prompter = Prompter(source, stand_in_vocabulary(source))
    assert prompter.format.calls == known_formats()[format].calls
    assert prompt_of(prompter, ASK, tools=(TIDE,)).text == by_the_template_alone(prompter, TIDE)


RICH = {
    "description": "Wtop",
    "properties": {
        "to": {"$ref": "#/$defs/berth", "description": "Wdestination"},
        "stops": {"type": "array", "items": {"$ref": "#/$defs/stop"}, "maxItems": 9101, "uniqueItems": True},
        "weight": {"type": "integer", "minimum": 9102, "multipleOf": 9103, "default": 9104},
        "size": {"type": "integer", "enum": [9105, 9106]},
        "day": {"type": "string", "format": "Wformat", "minLength": 9107},
        "flags": {"type": "array", "items": {"type": "string", "enum": ["Wred", "Wblue"]}},
        "either": {"anyOf": [{"type": "string", "pattern": "Wpattern"}, {"$ref": "#/$defs/crate"}, {"type": "null"}]},
        "one": {"oneOf": [{"const": "Wconstant"}, {"type": "object", "properties": {"Wbranch": {"maximum": 9108}}}]},
        "map": {"type": "object", "additionalProperties": {"type": "number", "exclusiveMinimum": 9109}},
        "pair": {"type": "array", "prefixItems": [{"const": "Wleft"}, {"const": "Wright"}]},
        "maybe": {"type": ["object", "null"], "properties": {"Woptional": {"type": "string"}}},
        "type": {"type": "string", "description": "Wnamed", "enum": ["Wbulk"]},
        "wrapped": {"allOf": [{"$ref": "#/$defs/seal"}]},
    },
    "type": "object",
    "required": ["to"],
    "$defs": {
        "berth": {
            "type": "object",
            "description": "Wberth",
            "properties": {"Wquay": {"type": "object", "properties": {"Wdepth": {"type": "number", "maximum": 9110}}}},
        },
        "stop": {
            "type": "object",
            "properties": {"Wport": {"type": "string", "description": "Wnested"}, "Wnext": {"$ref": "#/$defs/stop"}},
        },
        "crate": {"type": "object", "properties": {"Wlabel": {"type": "string", "maxLength": 9111}}},
        "seal": {"type": "string", "enum": ["Wwax"]},
    },
}
AT_THE_TOP = (
    {"$ref": "#/$defs/berth", "$defs": {"berth": RICH["$defs"]["berth"]}},
    {"type": "object", "anyOf": [{"properties": {"Wfirst": {}}}, {"properties": {"Wsecond": {"const": 9112}}}]},
    {"type": "object", "additionalProperties": {"type": "string", "pattern": "Wvalue"}},
)


def unseen(schema, text):
    return [word for word in re.findall(r"W[a-z]+|91\d\d", json.dumps(schema)) if word not in text]


@every_template
def test_the_model_sees_every_part_of_a_tools_schema(name):
    prompter = prompter_of(name)
    for schema in (RICH, *AT_THE_TOP):
        before = json.dumps(schema)
        text = prompt_of(prompter, ASK, tools=(replace(TIDE, parameters=schema),)).text
        assert unseen(schema, text) == []
        assert json.dumps(schema) == before
        assert "Parameters: {" not in text


@every_template
def test_a_template_that_prints_json_gets_the_schema_as_it_was_sent(name):
    prompter = prompter_of(name)
    sample = {"type": "object", "properties": {"a": {"type": "string", "description": "b", "x-own": 1}}}
    own = by_the_template_alone(prompter, replace(TIDE, parameters=sample))
    if "".join(json.dumps(sample).split()) in "".join(own.split()):
        # Some templates fail on a list of types, and then get it as text.
        properties = {key: value for key, value in RICH["properties"].items() if key != "maybe"}
        for schema in (RICH | {"properties": properties}, {"properties": sample["properties"]}):
            tool = replace(TIDE, parameters=schema)
            inserted_text = inserted(
                by_the_template_alone(prompter, tool), prompt_of(prompter, ASK, tools=(tool,)).text
            )
            assert not inserted_text or "To call a tool" in inserted_text


def test_only_what_a_template_drops_is_supplied():
    properties = {
        "crates": {"type": "integer", "minimum": 3, "title": "Crates"},
        "tons": {"type": "number", "minimum": 0, "description": "Net."},
        "to": {"$ref": "#/$defs/code"},
    }
    schema = {"properties": properties, "additionalProperties": False, "$defs": {"code": {"type": "string"}}}
    text = prompt_of(prompter_of("signatures"), ASK, tools=(replace(TIDE, parameters=schema),)).text
    expected = 'crates: integer from 3 // \ntons: number // Net. Details: {"minimum": 0}\nto: string // \n'
    assert f"// Zpurpose\nztide({expected})" in text


def test_a_template_is_probed_once(monkeypatch):
    prompter, renderings = prompter_of("signatures"), []
    tools = tuple(Tool(f"tool{number}", "", RICH) for number in range(100))
    prompt_of(prompter, ASK, tools=tools[:1])
    render = prompter.template.render
    monkeypatch.setattr(prompter.template, "render", lambda *given: renderings.append(given) or render(*given))
    prompt_of(prompter, ASK, tools=tools)
    assert len(renderings) <= 2


def test_references_that_multiply_are_given_once():
    def twice(level):
        return {"properties": {side: {"$ref": f"#/$defs/d{level}"} for side in ("left", "right")}}

    schema = twice(0) | {"$defs": {f"d{level}": twice(level + 1) for level in range(60)} | {"d60": {"const": "Wleaf"}}}
    inlined, definitions = inline_references(schema)
    assert len(json.dumps([inlined, definitions])) < 5 * len(json.dumps(schema))
    assert definitions["#/$defs/d60"] == {"const": "Wleaf"}
    assert set(re.findall(r"#/\$defs/d\d+", json.dumps([inlined, definitions]))) == set(definitions)


def test_inlining_keeps_data_and_both_sides_of_a_conflict():
    data = {"$ref": "#/$defs/a~1b"}
    schema = {"properties": {"$ref": {"const": data}, "n": data | {"maximum": 5}}, "$defs": {"a/b": {"maximum": 3}}}
    expected = {"$ref": {"const": data}, "n": {"maximum": 5, "allOf": [{"maximum": 3}]}}
    assert inline_references(schema) == ({"properties": expected}, {})


@pytest.mark.parametrize("slip", [None, 3, "text", [], [3], {"$ref": 3}, {"$ref": "#/nowhere"}, {"type": {}}])
def test_a_malformed_schema_is_left_for_the_compiler_to_refuse(slip):
    for keyword in ("properties", "items", "required", "allOf", "description", "type", "$ref", "$defs"):
        for kind in ("object", "array"):
            schema = {"properties": {"a": {"type": kind, keyword: slip}}} | {keyword: slip}
            for parameters in (schema, {"properties": {"b": schema | {"type": kind}}}):
                tool = replace(TIDE, parameters=parameters)
                assert TIDE.name in prompt_of(prompter_of("signatures"), ASK, tools=(tool,)).text
