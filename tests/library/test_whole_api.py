"""Tools, evidence, `async`, drafts, remote engines and errors, through the public names alone."""

import asyncio
import json
from contextlib import ExitStack, closing
from datetime import date
from enum import Enum
from typing import Annotated, Literal

import pytest
from engines.remote.double import Double
from engines.remote.remotes import eventually
from engines.remote.weights import Weights
from pydantic import BaseModel, Field
from support.ggufs import random_model, scripted
from support.heads import random_pair
from support.repositories import repository_of
from support.servers import SMALL_MODEL, closed, tool

import lastword
from lastword import Model, Quote
from lastword.cli import main

CALLS = ["<tool_call>", '\n{"name": "', "tide", '", "arguments": {"json": "', "2026-03-14", '", "unit": "m"}}\n']


class Unit(Enum):
    METRES = "m"
    FEET = "ft"


def tide(json: Annotated[date, Field(description="The day")], unit: Unit = Unit.FEET, days=1, **more):
    """High water at the port."""
    return {"on": json, "height": 6.1}


@pytest.fixture
def load():
    with ExitStack() as stack:
        yield lambda path=None, **settings: stack.enter_context(Model(path, threads=1, **settings))


def test_a_function_is_a_tool_and_its_result_goes_back(load, tmp_path, monkeypatch):
    model, shown = load(scripted(tmp_path, "qwen3", [*CALLS, "</tool_call>"])), []
    prompt = model._service.prompt
    monkeypatch.setattr(
        model._service, "prompt", lambda *given, **named: shown.append(prompt(*given, **named)) or shown[-1]
    )
    messages = [{"role": "user", "content": "When?"}]
    answer = model.ask(messages, int, tools=[tide], confidence=True, temperature=0)
    [call] = answer.calls
    assert (call.name, call.arguments) == ("tide", {"json": date(2026, 3, 14), "unit": Unit.METRES})
    assert [each.value for each in call.fields["/unit"].alternatives] == ["m", "ft"]
    assert all(text in shown[0].text for text in ("High water at the port.", '"description": "The day"', '"days"'))
    assert (answer.error, answer.fields) == (None, {})
    with pytest.raises(lastword.LastwordError, match="has called tools"):
        _ = answer.value

    messages += [answer.message, call.reply(tide(**call.arguments))]
    assert not model.ask(messages, tools=[tide], tool_choice="none", max_tokens=1).calls
    assert '"unit": "m"' in shown[1].text
    assert '<tool_response>\n{"on":"2026-03-14","height":6.1}' in shown[1].text


def test_a_tool_may_be_a_dict_and_may_be_demanded(load, rambler):
    model = load(rambler)
    answer = model.ask("Go.", tools=[tide, tool("lamp", on="boolean")], tool_choice="lamp", reasoning_effort="none")
    assert [(call.name, list(call.arguments)) for call in answer.calls] == [("lamp", ["on"])]

    def needs_a_model(model: Model):
        pass

    for fields, cause in [
        ({"tools": [needs_a_model]}, "tools.0.: the parameters of needs_a_model have no JSON Schema"),
        ({"tools": ["tide"]}, "a tool is a function or a dict"),
        ({"tools": [tide], "tool_choice": "lamp"}, "no tool is named 'lamp'"),
    ]:
        with pytest.raises(lastword.RequestError, match=cause):
            model.ask("Go.", **fields)


class Order(BaseModel):
    name: Annotated[str, Quote]
    city: Annotated[str | None, Quote]
    mood: Literal["happy", "angry"]


def test_a_trained_model_quotes_and_says_how_sure_it_is(load):
    text = "Extract the name, city and mood as JSON: Zoë O'Hara from Cork is very happy."
    answer = load(repo=SMALL_MODEL).ask(text, Order, confidence=True, temperature=0)
    assert answer.value == Order(name="Zoë O'Hara", city="Cork", mood="happy")
    message, start, end = answer.fields["/name"].source
    assert (message, text[start:end], answer.fields["/mood"].source) == (0, "Zoë O'Hara", None)
    assert answer.fields["/mood"].alternatives[0] == ("happy", answer.fields["/mood"].p)


def test_run_writes_the_fields_of_a_line(rambler, tmp_path, capsys):
    line = {"prompt": "abc", "schema": closed(a={"type": "string", "x-quote": True}), "confidence": True}
    (tmp_path / "in.jsonl").write_text(json.dumps(line))
    assert main(["run", "-m", str(rambler), "--reasoning", "off", "--jsonl", str(tmp_path / "in.jsonl")]) == 0
    outcome = json.loads(capsys.readouterr().out)
    [field] = outcome["fields"]
    assert "abc"[field["source"]["start"] : field["source"]["end"]] == outcome["value"]["a"]
    assert 0 < field["p"] <= 1


def test_the_async_forms_answer_as_the_others_do(load, rambler):
    model, fields = load(rambler), {"regex": "[ab]{12}", "seed": 1, "reasoning_effort": "none"}
    prompts = ["One.", "Two.", "word " * 9000, "Three."]
    expected = [answer.text for answer in model.batch(prompts, **fields)]

    async def all_forms():
        asked = await asyncio.gather(*(model.ask_async(each, **fields) for each in prompts), return_exceptions=True)
        assert isinstance(asked[2], lastword.ContextError)
        assert [getattr(answer, "text", "") for answer in asked] == expected
        assert [answer.text async for answer in model.batch_async(prompts, **fields)] == expected
        *pieces, answer = [event async for event in model.stream_async(prompts[0], **fields)]
        assert "".join(piece.text for piece in pieces) == answer.value == expected[0]

    asyncio.run(all_forms())


def test_cancelling_a_task_stops_the_model(load, rambler):
    model = load(rambler)
    engine = model._service.engine

    async def cancel():
        task = asyncio.create_task(model.ask_async("Go.", regex="[ab]{7000}", reasoning_effort="none"))
        while not (jobs := engine.load().jobs):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return jobs

    [job] = asyncio.run(cancel()).values()
    assert job.cancelled
    eventually(lambda: not engine.load().running)


@pytest.mark.parametrize("kind", ["mtp", "dflash2"])
def test_a_draft_is_loaded(load, tmp_path, kind):
    pair = random_pair(tmp_path, kind)
    model = load(pair.model, draft=pair.head, draft_type=None if pair.head else "mtp")
    assert type(model._service.engine._drafters[-1]).__name__.lower().startswith(kind.removesuffix("2"))
    assert model.ask("Go.", bool, reasoning_effort="none").value in (True, False)


def test_a_remote_engine_answers_and_quotes_but_has_no_confidence(load, tmp_path):
    path = scripted(tmp_path, "plain", ['"', "Brest", '"'], likes=["Cork"])
    repository = repository_of(path, "<|im_end|>")
    with closing(Weights(path, repository)) as weights, closing(Double("vllm", weights)) as engine:
        model = load(repository, engine="vllm", engine_url=engine.url)
        assert model.ask("Go.", str, temperature=0).value == "Brest"
        quoted = model.ask("To Cork.", Annotated[str, Quote], temperature=0)
        assert quoted.value in "To Cork."
        assert quoted.fields[""].source.message == 0
        with pytest.raises(lastword.RequestError, match="confidence: it needs the model's logits"):
            model.ask("Go.", str, confidence=True)
    with pytest.raises(lastword.EngineError):
        model.ask("Go.")


def test_each_kind_of_error_has_a_public_class(load, tmp_path):
    path = random_model(tmp_path, "llama")
    for settings in (
        {"engine": "tpu"},
        {"engine": "vllm"},
        {"engine_url": "x"},
        {"draft_type": "dflash"},
        {"draft": "no"},
    ):
        with pytest.raises(lastword.SetupError):
            load(path, **settings)
    model = load(path)
    assert isinstance(model.ask("Go.", regex="a{99}", max_tokens=2).error, lastword.ConstraintError)
    model.close()
    with pytest.raises(lastword.UnavailableError):
        model.ask("Go.")
