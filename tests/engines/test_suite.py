"""What every engine must do, with a trained model or, on MLX, a tiny one of each architecture.

The engines are the embedded one, MLX, a double of vLLM, and on request a real vLLM.
"""

import json
import re
from contextlib import ExitStack, closing
from functools import cache, partial

import jsonschema
import pytest
from engines.remote.double import Double
from engines.remote.remotes import eventually, relaying
from engines.remote.weights import CONTEXT, Weights
from support import mlx_models
from support.ggufs import FAMILIES
from support.servers import closed, schema_format, serving, tool

COUNT = closed(n={"type": "integer", "minimum": 0, "maximum": 99})
# The model has no tokens for the tags, so two special tokens that it has stand in for them.
TAGS = "<jupyter_start>", "<jupyter_text>"
TEMPLATES = {
    "own": None,
    "spelled": FAMILIES["qwen3.5"].template,
    "tokens": FAMILIES["qwen3.5"].template.replace("<think>", TAGS[0]).replace("</think>", TAGS[1]),
}


@pytest.fixture(scope="module", params=["embedded", "double", "real", *mlx_models.ARCHITECTURES])
def server_with(request, small_model, small_repository, tmp_path_factory):
    with ExitStack() as stack:
        if request.param == "embedded":
            start = partial(serving, small_model, context_size=CONTEXT)
        elif request.param in mlx_models.ARCHITECTURES:
            model = mlx_models.random_folder(tmp_path_factory.mktemp("mlx"), request.param, TAGS)
            start = partial(serving, model, context_size=CONTEXT)
        elif request.param == "real":
            start = partial(relaying, request.getfixturevalue("real_vllm"), small_repository)
        else:
            weights = stack.enter_context(closing(Weights(small_model, small_repository)))
            start = partial(relaying, stack.enter_context(closing(Double("vllm", weights))), small_repository)
        yield cache(lambda name: stack.enter_context(start(template=TEMPLATES[name])))


@pytest.fixture
def server(server_with):
    return server_with("own")


def is_trained(server):
    return "smollm" in server.service.engine.facts.name.lower() or hasattr(server, "behind")


def valid(reply, schema, finish="stop"):
    jsonschema.validate(value := json.loads(reply.content), schema)
    assert reply.finish == finish
    return value


def test_a_stream_and_a_plain_reply_agree(server):
    reply = server.ask("What is the capital of France? Answer in one sentence.", max_tokens=30)
    if is_trained(server):
        assert (reply.content, reply.finish) == ("The capital of France is Paris.", "stop")
    stop = reply.content[15:18]
    stopped = server.plain("What is the capital of France? Answer in one sentence.", stop=[stop])
    assert stopped.content == reply.content.partition(stop)[0]


@pytest.mark.parametrize(
    ("whitespace", "shape"),
    [("spaced", r'\{"name": "Ada[^"]*", "age": 36\}'), ("compact", r'\{"name":"Ada[^"]*","age":36\}')],
)
def test_a_schema_is_filled_in(server, whitespace, shape):
    name, age = {"type": "string", "maxLength": 12}, {"type": "integer", "minimum": 0, "maximum": 99}
    schema = schema_format(closed(name=name, age=age))
    reply = server.streamed("Ada is 36. Give her name and age.", response_format=schema, json_whitespace=whitespace)
    if is_trained(server):
        assert re.fullmatch(shape, reply.content)
    assert ('"age": ' in reply.content) == (whitespace == "spaced")
    valid(reply, schema["json_schema"]["schema"])


def test_each_kind_of_lexeme_and_rule_holds(server):
    """An intersection with a complement, a remainder automaton, and keys in any order."""
    word = {"type": "string", "pattern": "^(?!a)[a-c]{2}$", "not": {"const": "bb"}}
    step = {"type": "integer", "minimum": 10**4, "maximum": 10**6, "multipleOf": 7}
    schema = closed(w=word, s=step, o="boolean")
    start = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": '{ "s" : 12'}]
    reply = server.streamed(start, json_schema=schema)
    assert str(valid(reply, schema)["s"]).startswith("12")


def test_gbnf_and_regex(server):
    assert re.fullmatch("[a-z]{1,3}end", server.plain(grammar='root ::= [a-z]{1,3} "end"').content)
    assert re.fullmatch("né[😀-😊]{2}", server.streamed(regex="né[😀-😊]{2}").content)


def test_a_markers_spelling_can_be_part_of_an_answer(server):
    schema = {"const": "<|im_start|><|im_end|>"}
    assert valid(server.plain(json_schema=schema), schema)


def test_guards_hold(server):
    schema = {"type": "array", "items": {"type": "string", "pattern": "^[a-z]+$", "maxLength": 3}, "uniqueItems": True}
    schema |= {"minItems": 3, "maxItems": 3}
    start = [{"role": "user", "content": "Say cat three times."}, {"role": "assistant", "content": '["cat", "ca'}]
    assert valid(server.streamed(start, json_schema=schema), schema)[0] == "cat"


@pytest.mark.parametrize("template", ["spelled", "tokens"])
def test_a_budget_closes_reasoning(server_with, template):
    bans = [["<|im_end|>", False], [TAGS[1], -20]]
    fields = {"reasoning_budget_tokens": 6, "reasoning_budget_message": " So.", "logit_bias": bans}
    reply = server_with(template).streamed("Tell me why 6 times 7 is 42.", json_schema=COUNT, **fields)
    valid(reply, COUNT)
    assert reply.reasoning.endswith(" So.")
    assert reply.report["reasoning_cut"]


def test_a_call_fits_its_tool(server_with):
    tools = [tool("add", a="boolean"), tool("dim", pct={"type": "integer", "minimum": 0, "maximum": 40})]
    choice = {"type": "function", "function": {"name": "dim"}}
    reply = server_with("spelled").streamed("Full light.", tools=tools, tool_choice=choice, reasoning_budget_tokens=3)
    [(name, arguments)] = reply.calls
    assert (name, reply.finish, reply.content) == ("dim", "tool_calls", "")
    assert 0 <= json.loads(arguments)["pct"] <= 40


def test_the_limit_cuts_or_closes(server):
    schema = closed(essay={"type": "string", "pattern": "^[A-Za-z ]+$"}, done="boolean")
    fields = {"json_schema": schema, "max_tokens": 16, "logit_bias": [['",', False], ['"', False]]}
    cut = server.streamed("Write 2000 words about the sea.", **fields)
    assert (cut.finish, cut.tokens, cut.report["answer_closed"]) == ("length", 16, False)
    whole = server.streamed("Write 2000 words about the sea.", **fields, on_length="close")
    valid(whole, schema, "length")
    assert whole.report["answer_closed"]
    assert whole.tokens <= 16


def test_choices_differ_and_a_seed_repeats(server):
    def contents():
        reply = server.create("Name a thing.", n=2, seed=5, temperature=1.5, min_p=0, max_tokens=5)
        return [choice.message.content for choice in reply.choices]

    first = contents()
    assert first == contents()
    assert first[0] != first[1]


def test_logprobs(server):
    entries = server.create("Say hello.", max_tokens=3, logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert len(entries) == 3
    for entry in entries:
        best, second = entry.top_logprobs
        assert entry.logprob <= best.logprob  # A random model may prefer half of a character, which is masked.
        assert (entry.token, entry.logprob) == (best.token, best.logprob) or not is_trained(server)
        assert 0 >= best.logprob >= second.logprob


def test_a_cached_prompt_is_counted(server):
    prompt = "Here are some words to read. " * 16
    server.plain(prompt, max_tokens=1)
    assert server.plain(prompt, regex="yes|no").cached >= 100


def test_a_client_that_leaves_frees_the_engine(server):
    with server.create(stream=True, regex="[a-z ]{9000}", max_tokens=1900) as stream:
        next(chunk for chunk in stream if chunk.choices[0].delta.content)
        assert server.service.engine.load().running == 1
    eventually(lambda: not server.service.engine.load().running, 10)
    if hasattr(server, "behind"):
        eventually(lambda: not server.behind.running, 10)


def test_an_engine_killed_in_mid_stream_is_an_error_and_can_come_back(server):
    if not hasattr(server, "behind"):
        pytest.skip("the embedded engine is no process of its own")
    body = {"messages": [{"role": "user", "content": "Go."}], "regex": "[a-z ]{9000}", "stream": True}
    with server.http.stream("POST", "/v1/chat/completions", json=body) as response:
        events = (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: {"))
        next(event for event in events if event["choices"][0]["delta"].get("content"))
        server.behind.kill()
        *rest, last = events
    assert (last["error"]["code"], last["error"]["type"]) == (502, "engine_error")
    assert not any(event["choices"][0]["finish_reason"] for event in rest)
    eventually(lambda: server.http.get("/health").status_code == 503)
    assert "cannot be reached" in server.refusal(status=502)

    server.behind.start()
    eventually(lambda: server.http.get("/health").status_code == 200, 120)
    valid(server.plain(json_schema=COUNT), COUNT)
