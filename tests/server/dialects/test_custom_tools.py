import itertools
import json
import re

import pytest
from server.dialects.common import in_order, watching_prompts
from server.dialects.responding import ask, refused
from support.ggufs import random_model
from support.grammars import Language
from support.servers import closed, serving

from lastword.decoding.transcript import Pick
from lastword.grammar.lark_source import read_lark
from lastword.grammar.regex import regex
from lastword.grammar.walk import Walker
from lastword.turn.arguments.literals import raw_text
from lastword.wire.tools import InputReader

PATCHES = r"""
start: "*** Begin Patch" LF file+ "*** End Patch" LF?
file: "*** Add File: " path ("+" line)+
    | "*** Delete File: " path
    | "*** Update File: " path ["*** Move to: " path] edits?
edits: (("@@" LF | "@@ " path) | ("+" | "-" | " ") line)+ ["*** End of File" LF]
path: /(.+)/ LF
line: /(.*)/ LF -> text

%import common.LF
"""
"""The language of Codex's `apply_patch` tool."""
LISTS = r"""
start: "[" [item ("," item)*] "]"
item: start | ESCAPED_STRING | item "<" item
%import common (ESCAPED_STRING, WS)
%ignore WS
"""
PATCH = "*** Begin Patch\n*** Update File: é.py\n@@ def f():\n-\tx = \"\\n\"\n+\tx = '</parameter>😀'\n*** End Patch\n"
LIST = '[["a\\"b",\n[]] < "it\'s </parameter>"]'


def custom(definition=None, syntax="lark"):
    format = {"type": "grammar", "syntax": syntax, "definition": definition} if definition else {"type": "text"}
    return {"type": "custom", "name": "edit", "description": "Edit a file.", "format": format}


def written(family, text):
    """A call to the tool, as a model of the family writes it."""
    arguments = json.dumps({"input": text}, ensure_ascii=False)
    return {
        "qwen3": f'<tool_call>\n{{"name": "edit", "arguments": {arguments}}}\n</tool_call>',
        "qwen3.5": f"<tool_call>\n<function=edit>\n<parameter=input>\n{text}\n</parameter>\n</function>\n</tool_call>",
        "lfm2.5": f"<|tool_call_start|>[edit(input={text!r})]<|tool_call_end|>",
        "gemma4": f'<|tool_call>call:edit{{input:<|"|>{text}<|"|>}}<tool_call|>',
    }[family]


def dictate(server, monkeypatch, turn):
    """Have the engine sample these very tokens, which the grammar must allow."""
    vocabulary = server.service.vocabulary

    def submit(jobs):
        [job] = jobs
        for token in [*vocabulary.encode(vocabulary.marked(turn)), min(job.decoder.task.ends)]:
            if not job.decoder.done:
                job.decoder.commit(Pick(token))
                job.deliver(job.decoder.take_events())
        assert job.decoder.done

    monkeypatch.setattr(server.service.engine, "gives_logits", False)
    monkeypatch.setattr(server.service.engine, "submit", submit)


def call(server, tool, **fields):
    choice = {"type": tool["type"], "name": "edit"}
    return ask(server, tools=[tool], tool_choice=choice, reasoning={"effort": "none"}, **fields)


@pytest.fixture(scope="module", params=["qwen3", "qwen3.5", "lfm2.5", "gemma4"])
def family(request):
    """One for each encoding of arguments."""
    return request.param


@pytest.fixture(scope="module")
def babbler(family, tmp_path_factory):
    with serving(random_model(tmp_path_factory.mktemp("babbler"), "llama", family)) as server:
        yield server


@pytest.mark.parametrize(
    ("grammar", "text"), [(PATCHES, PATCH), (LISTS, LIST), (None, PATCH)], ids=["patch", "list", "free"]
)
def test_the_client_gets_the_input_as_it_is(babbler, monkeypatch, family, grammar, text):
    dictate(babbler, monkeypatch, written(family, text))
    response = call(babbler, custom(grammar))
    assert [(item.type, item.name, item.input) for item in response.output] == [("custom_tool_call", "edit", text)]
    assert response.status == "completed"


@pytest.mark.parametrize("grammar", [PATCHES, LISTS], ids=["patch", "list"])
def test_a_model_that_babbles_still_keeps_to_the_grammar(babbler, grammar):
    sampling = {"seed": 1, "temperature": 2, "top_k": 0, "on_length": "close", "cache_prompt": False}
    response = call(babbler, custom(grammar), max_output_tokens=150, extra_body=sampling)
    assert Walker().matches(read_lark(grammar), response.output[-1].input)


def test_a_string_may_have_a_bound_as_long_as_claude_codes(babbler, monkeypatch, family):
    tool = {"type": "function", "name": "edit", "parameters": closed(input={"type": "string", "maxLength": 524288})}
    dictate(babbler, monkeypatch, written(family, PATCH))
    assert json.loads(call(babbler, tool).output[-1].arguments) == {"input": PATCH}


@pytest.mark.parametrize("closer", ["ab", "aba", "aaa"])
def test_raw_text_ends_at_its_first_closer(closer):
    language = Language(raw_text(regex(".{0,5}"), closer))
    for text in ("".join(letters) for size in range(7) for letters in itertools.product("ab", repeat=size)):
        assert (text + closer in language) == ((text + closer).index(closer) == len(text) <= 5)


def test_a_regex_holds_against_the_model(talker):
    pattern = r'"\d{3}\\'
    assert re.fullmatch(pattern, call(talker, custom(pattern, "regex")).output[-1].input)


def test_the_model_sees_the_grammar_and_its_earlier_input(talker):
    history = [
        {"role": "user", "content": "Go."},
        {"type": "custom_tool_call", "call_id": "1", "name": "edit", "input": "Old\npatch"},
        {"type": "custom_tool_call_output", "call_id": "1", "output": "Applied"},
    ]
    with watching_prompts(talker) as prompts:
        ask(talker, history, tools=[custom(PATCHES)])
    assert in_order(prompts[0], "Edit a file.", "*** Begin Patch", '{"input": "Old\\npatch"}', "Applied")


def test_an_escape_is_never_split():
    text, reader = 'é😀\\"\n', InputReader()
    assert "".join(map(reader.feed, json.dumps({"input": text}))) == text


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        (custom("start: other"), "the rule 'other' is not defined"),
        (custom(r"(a)\1", "regex"), "back-references"),
        (custom("\n</parameter>\n", "regex"), "all its texts hold"),
        (custom('start: "(" start ")" | /[^()]*/'), "it is recursive and allows '\\n</parameter>\\n'"),
        (custom('start: "(" start ")" | "\\n<" start | "/parameter>"'), "it is recursive and allows"),
    ],
)
def test_a_grammar_that_cannot_be_enforced_is_refused(puppet, tool, cause):
    assert refused(puppet("qwen3.5", ["Yes."]), tools=[tool]).startswith(f"tools[0].format.definition: {cause}")


def test_structured_outputs_take_lark_too(talker):
    grammar = 'start: "High" rest\nrest: " water" | "(" rest ")"'
    assert talker.ask(structured_outputs={"grammar": grammar}).content == "High water"
