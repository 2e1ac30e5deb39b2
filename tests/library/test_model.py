import gc
import itertools
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date
from typing import get_type_hints

import llama_cpp
import pytest
from pydantic import BaseModel, ValidationError, field_validator
from support.ggufs import scripted
from support.servers import closed

import lastword
from lastword import Answer, Content, LastwordError, Model, Reasoning
from lastword.core.request import Options
from lastword.library.keywords import Fields, read_fields
from lastword.library.running import READ_AHEAD

THOUGHT = ["<think>", "\n", "High water", " is soon.", "\n", "</think>", "\n\n"]
THINKS = [*THOUGHT, '{"port": "', "Brest", '", "on": "', "2026-03-14", '"}']
BREST = '{"port": "Brest", "on": "2026-03-14"}'
TOOL_KEYWORDS = ("tools", "tool_choice", "parallel_tool_calls")


class Tide(BaseModel):
    port: str
    on: date


@pytest.fixture
def load(tmp_path):
    with ExitStack() as stack:

        def start(family="qwen3", script=THINKS, habit=None, **settings):
            path = scripted(tmp_path, family, script, habit=habit)
            return stack.enter_context(Model(path, **{"threads": 1, "context_size": 1024} | settings))

        yield start


def engine_threads():
    return sum(thread.name == "lastword-engine" for thread in threading.enumerate())


def test_importing_loads_nothing_heavy():
    code = (
        "import sys, lastword; print({'pydantic', 'numpy', 'llguidance'} & sys.modules.keys());"
        "from lastword import *; print({'llama_cpp', 'fastapi'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["set()", "set()"]
    assert set(lastword.__all__) <= set(dir(lastword))
    assert not hasattr(lastword, "Service")


def test_every_option_of_a_request_is_a_keyword_of_the_same_type():
    options, keywords = get_type_hints(Options), get_type_hints(Fields)
    assert Options.model_fields.keys() - keywords.keys() == {"reasoning_format"}
    assert keywords.keys() - Options.model_fields.keys() == {"grammar", "regex", "stop", *TOOL_KEYWORDS}
    for name in keywords.keys() & Options.model_fields.keys():
        wanted = tuple[str, ...] if keywords[name] == Sequence[str] else keywords[name]  # Callers may pass a list.
        assert options[name] in (wanted, wanted | None), name


@pytest.mark.parametrize(("stop", "read"), [("end", ("end",)), (("a", "b\ud83d"), ("a", "b\ufffd")), (None, ())])
def test_a_stop_is_one_string_or_several(stop, read):
    assert read_fields({"stop": stop}).stop == read


def test_a_class_gives_an_instance_and_the_reasoning(load):
    answer = load().ask("When?", Tide)
    assert answer.value == Tide(port="Brest", on=date(2026, 3, 14))
    assert (answer.text, answer.reasoning.strip()) == (BREST, "High water is soon.")
    assert (answer.shortened, answer.error) == (False, None)


@pytest.mark.parametrize(
    ("constraint", "value"),
    [
        ({}, BREST),
        ({"schema": closed(port="string", on="string")}, {"port": "Brest", "on": "2026-03-14"}),
        ({"schema": dict[str, str]}, {"port": "Brest", "on": "2026-03-14"}),
        ({"schema": {"type": "null"}}, None),
        ({"grammar": 'root ::= "ebb"'}, "ebb"),
        ({"regex": "7{3}"}, "777"),
    ],
)
def test_each_constraint_gives_its_kind_of_value(load, constraint, value):
    answer = load().ask("When?", **constraint)
    assert (answer.value, answer.reasoning.strip()) == (value, "High water is soon.")


def test_a_conversation_can_start_the_answer(load):
    messages = [{"role": "user", "content": "When?"}, {"role": "assistant", "content": '{"port": "Cork", "on": "1999-'}]
    tide = load().ask(messages, Tide).value
    assert (tide.port, tide.on.year) == ("Cork", 1999)


def test_a_stream_is_the_answer_in_pieces(load):
    model = load()
    *pieces, answer = model.stream("When?", Tide)
    assert [kind for kind, _ in itertools.groupby(map(type, pieces))] == [Reasoning, Content]
    assert "".join(piece.text for piece in pieces) == answer.reasoning + answer.text
    assert answer == model.ask("When?", Tide)


def test_a_cut_answer_has_text_but_no_value(load):
    model = load("plain", ['{"port": "'], habit="la")
    cut = model.ask("When?", Tide, max_tokens=40)
    assert cut.shortened
    assert cut.text.startswith('{"port": "')
    with pytest.raises(LastwordError, match="the token limit cut the answer after 40 tokens"):
        _ = cut.value
    closed_early = model.ask("When?", Tide, max_tokens=60, on_length="close")
    assert closed_early.shortened
    assert "lala" in closed_early.value.port


def test_a_validator_that_refuses_is_the_answers_error(load):
    class Irish(Tide):
        @field_validator("port")
        @classmethod
        def _check(cls, port):
            raise ValueError(f"{port} is abroad")

    answer = load().ask("When?", Irish)
    assert answer.text == BREST
    with pytest.raises(LastwordError, match=r"Irish\.port refuses it: .*Brest is abroad"):
        _ = answer.value
    assert isinstance(answer.error.__cause__, ValidationError)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"schema": closed(s={"pattern": "(a"})}, LastwordError, "schema: at #/properties/s/pattern"),
        ({"schema": {"enum": {1, 2}}}, LastwordError, "schema: "),
        ({"schema": threading.Thread}, LastwordError, "schema: Pydantic has no JSON Schema for"),
        ({"schema": Tide, "regex": "a"}, LastwordError, "regex: it cannot be combined with schema"),
        ({"schema": 'root ::= "a"'}, TypeError, "pass a grammar as grammar="),
        ({"grammar": "root ::= nothing"}, LastwordError, "grammar: .*nothing"),
        ({"grammar": " "}, LastwordError, "grammar: it is empty"),
        ({"grammar": 'root ::= "a"', "regex": "a"}, LastwordError, "regex: it cannot be combined with grammar"),
        ({"stop": 7}, LastwordError, "stop: "),
        ({"top_p": 2}, LastwordError, "top_p: "),
        ({"temprature": 0}, TypeError, "temprature"),
    ],
)
def test_a_bad_argument_is_raised_at_the_call(load, arguments, kind, message):
    model = load()
    for method, prompt in ((model.ask, "When?"), (model.stream, "When?"), (model.batch, ["When?"])):
        with pytest.raises(kind, match=message):
            method(prompt, **arguments)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "no model given"), ({"path": "none.gguf"}, "no such file"), ({"path": "none.gguf", "slots": 0}, "slots: 0")],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(LastwordError, match=message):
        Model(**settings)


def test_a_batch_keeps_its_order_and_confines_failures(load):
    def begun(letters):
        return [{"role": "user", "content": "Go."}, {"role": "assistant", "content": letters}]

    # The later an answer stands, the less is left of it, so the first is the last to finish.
    prompts = [begun("b"), "long " * 2000, begun("c" * 20), [{"role": "king"}], 7, None, begun("d" * 30)]
    answers = list(load("plain", ["a"], habit="a").batch(prompts, regex="[a-d]{30}"))
    assert [answer.value for answer in (answers[0], answers[2], answers[6])] == [
        "b" + "a" * 29,
        "c" * 20 + "a" * 10,
        "d" * 30,
    ]
    causes = {1: "the context holds", 3: "messages[0].role", 4: "messages", 5: "messages"}
    assert all(cause in str(answers[index].error) for index, cause in causes.items())


def test_a_batch_reads_only_a_little_ahead(load):
    numbers = itertools.count()
    answers = load(slots=2).batch((f"Tide {number}?" for number in numbers), Tide)
    assert all(isinstance(answer, Answer) and answer.text == BREST for answer in itertools.islice(answers, 100))
    assert next(numbers) <= 100 + 2 + READ_AHEAD


def test_a_string_is_not_a_batch(load):
    with pytest.raises(TypeError, match="use ask"):
        load().batch("When?")


def test_leaving_a_stream_or_a_batch_cancels_it(load, monkeypatch):
    model, jobs = load("plain", ["a"], habit="a", slots=1), []
    submit = model._service.engine.submit
    monkeypatch.setattr(model._service.engine, "submit", lambda more: (jobs.extend(more), submit(more)))
    for results in (model.stream("Go.", max_tokens=200), model.batch(["Go."] * 9, max_tokens=200)):
        next(results)
        results.close()
    assert len(jobs) > 1
    assert all(job.cancelled for job in jobs)


def test_threads_share_a_model(load):
    model = load()
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(lambda n: model.ask("When?", regex=f"{n}x").value, range(12))) == {
            f"{n}x" for n in range(12)
        }


def test_a_closed_model_says_so(load):
    model = load()
    unread = model.stream("When?")
    model.close()
    for use in (lambda: model.ask("When?"), lambda: next(unread), lambda: model.batch(["When?"])):
        with pytest.raises(LastwordError, match="shut down"):
            use()


def test_a_forgotten_or_unusable_model_is_freed(tmp_path):
    path, before = scripted(tmp_path, "qwen3", THINKS), engine_threads()
    assert list(Model(path, threads=1).stream("When?"))[-1].text == BREST
    with pytest.raises(LastwordError, match="template"):
        Model(path, threads=1, chat_template="{% if")
    gc.collect()
    assert engine_threads() == before


def test_a_trained_model_fills_in_a_class(small_model):
    class Person(BaseModel):
        name: str
        age: int

    prompts = [f"Extract as JSON: {text}" for text in ("Alice is 31 years old.", "Bob is 58 years old.")]
    with Model(small_model, threads=1, context_size=1024) as model:
        people = [answer.value for answer in model.batch(prompts, Person, temperature=0)]
    assert people == [Person(name="Alice", age=31), Person(name="Bob", age=58)]


@pytest.mark.parametrize("use", ["ask", "stream", "batch"])
@pytest.mark.parametrize("nth_call", [1, 2])
def test_closing_under_a_thread_that_tokenizes(load, monkeypatch, use, nth_call):
    model, calls = load(), itertools.count(1)
    inside, has_closed, order = threading.Event(), threading.Event(), []
    tokenize = llama_cpp.llama_tokenize

    def held(*given):
        if next(calls) == nth_call:
            inside.set()
            has_closed.wait(60)
        order.append("tokenized" if engine_threads() == threads else "too late")
        return tokenize(*given)

    def ask():
        if use == "batch":
            raise next(model.batch(["When?"], Tide)).error
        return model.ask("When?", Tide) if use == "ask" else list(model.stream("When?", Tide))

    threads = engine_threads()
    monkeypatch.setattr(llama_cpp, "llama_tokenize", held)
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(ask)
        assert inside.wait(60)
        model.close()
        has_closed.set()
        with pytest.raises(LastwordError, match="shut down"):
            asked.result()
    assert set(order) == {"tokenized"}
    assert engine_threads() == threads - 1


HOST = """
import os, sys
before = sys.getrecursionlimit(), sys.getswitchinterval()
import lastword

model = lastword.Model(sys.argv[1], threads=1, context_size=8192)
links = {str(n): {"type": "object", "properties": {"a": {"$ref": f"#/$defs/{n + 1}"}}} for n in range(100)}
deep = {"$ref": "#/$defs/0", "$defs": links | {"100": {"const": 1}}}
print(model.ask("When?", deep, schema_in_prompt=False).value)
for link in links.values():
    link["required"] = ["a"]
print(model.ask("When?", deep, schema_in_prompt=False, on_length="close").text.count("{"))
print(before == (sys.getrecursionlimit(), sys.getswitchinterval()), flush=True)
begun = model.stream("When?")
if not os.fork():
    for use in (lambda: model.ask("When?"), lambda: next(begun), lambda: model.batch(["When?"])):
        try:
            use()
        except lastword.LastwordError as error:
            print("forked" in str(error))
    sys.exit(model.close())
print(os.wait()[1], list(begun)[-1].text)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_host_keeps_its_settings_and_a_forked_child_is_told_why_not(tmp_path):
    command = [sys.executable, "-c", HOST, scripted(tmp_path, "qwen3", THINKS)]
    lines = subprocess.check_output(command, text=True, timeout=120).splitlines()
    assert lines[0].startswith("{")
    assert lines[1:] == ["100", "True", "True", "True", "True", f"0 {BREST}"]
