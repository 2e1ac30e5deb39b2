"""Ollama's routes, over plain HTTP."""

import json

import numpy as np
import ollama
import pytest
from server.dialects.common import ANSWER, PORT, THOUGHT, in_order, watching_prompts
from server.http.rig import until
from support.servers import closed, hosting, serving_with, tool

from lastword.core.errors import UnavailableError
from lastword.core.events import Content, Failed
from lastword.server.dialects.ollama import options
from lastword.server.http import generation
from lastword.server.http.policy import Policy

CHAT, GENERATE = "/api/chat", "/api/generate"
GO = [{"role": "user", "content": "Go."}]
TIDE = tool("tide", port="string")
_TIMES = ("created_at", "total_duration", "prompt_eval_duration", "eval_duration", "prompt_eval_cached_count")


def body(path, **fields):
    given = {"messages": GO} if path == CHAT else {"prompt": "Go."}
    return given | fields | {"options": {"temperature": 0, "num_predict": 200} | fields.get("options", {})}


def ask(server, path=CHAT, **fields):
    """The plain reply, flat, after a check that the stream joins to it."""
    plain = server.http.post(path, json=body(path, stream=False, **fields))
    stream = server.http.post(path, json=body(path, **fields))
    assert stream.headers["content-type"] == "application/x-ndjson", stream.text
    lines = [json.loads(line) for line in stream.text.splitlines()]
    assert [line["done"] for line in lines] == [False] * (len(lines) - 1) + [True]
    whole, *lines = (reply.pop("message", {}) | reply for reply in (plain.json(), *lines))
    joined = dict(lines[-1])
    for key in ("content", "response", "thinking", "tool_calls", "logprobs"):
        if parts := [line[key] for line in lines if key in line]:
            joined[key] = "".join(parts) if isinstance(parts[0], str) else [each for part in parts for each in part]
    assert comparable(joined) == comparable(whole)
    return whole


def comparable(reply):
    calls = [call["function"] for call in reply.get("tool_calls", [])]
    tokens = [entry["token"] for entry in reply.get("logprobs", [])]
    return reply | dict.fromkeys(_TIMES) | {"tool_calls": calls, "logprobs": tokens}


def notes(server, path=CHAT, **fields):
    return server.http.post(path, json=body(path, stream=False, **fields)).json()["lastword"]["notes"]


@pytest.fixture
def asked(monkeypatch, talker):
    """The options with which each request to `talker` ran."""
    seen, start = [], talker.service.start
    monkeypatch.setattr(talker.service, "start", lambda all, to: seen.append(all[0].task.options) or start(all, to))
    return seen


@pytest.mark.parametrize(("path", "key"), [(CHAT, "content"), (GENERATE, "response")])
def test_a_reply_has_its_texts_counts_and_times(talker, path, key):
    reply, usage = ask(talker, path), talker.create().usage
    assert (reply[key], reply["thinking"], reply["done_reason"]) == (ANSWER, THOUGHT, "stop")
    assert (reply["prompt_eval_count"], reply["eval_count"]) == (usage.prompt_tokens, usage.completion_tokens)
    assert reply["total_duration"] > reply["eval_duration"] > 0
    assert reply["lastword"]["notes"] == []
    cut = ask(talker, path, options={"num_predict": 4})
    assert (cut["done_reason"], cut["eval_count"]) == ("length", 4)


@pytest.mark.parametrize("empty", [None, ""])
def test_empty_fields_are_not_given(talker, empty):
    nulls = dict.fromkeys(("think", "tools", "logprobs", "top_logprobs", "model", "stream"))
    messages = [GO[0] | dict.fromkeys(("images", "tool_calls", "thinking", "tool_name")) | {"role": "USER"}]
    reply = ask(talker, format=empty, keep_alive=empty, messages=messages, options={"stop": None, "tfs_z": None})
    assert (reply["content"], reply["lastword"]["notes"]) == (ANSWER, [])
    assert talker.http.post(CHAT, json={"messages": GO, "options": empty, "num_predict": 1} | nulls).status_code == 200
    fields = dict.fromkeys(("system", "template", "suffix"), empty)
    assert ask(talker, GENERATE, context=[], images=[], raw=None, **fields)["response"] == ANSWER


@pytest.mark.parametrize("format", ["json", {}, closed(port="string", metres="number")])
def test_format_binds_the_answer_and_not_the_thinking(reporter, format):
    reply = ask(reporter, format=format, think=True)
    assert (reply["thinking"], json.loads(reply["content"])) == (THOUGHT, {"port": "Brest", "metres": 7.5})


def test_think_is_on_unless_the_request_or_a_flag_says_otherwise(talker, asked, monkeypatch):
    assert "thinking" not in ask(talker, think=False)
    for think in (None, True, "high"):
        notes(talker, think=think)
    monkeypatch.setattr(talker.service, "defaults", asked[0])
    notes(talker)
    seen = [(each.thinks, each.effort) for each in asked[2:]]
    assert seen == [(True, None), (True, None), (True, "high"), (False, None)]


def test_a_model_that_cannot_think_says_so(puppet):
    server = puppet("plain", ["Hello."])
    assert [note[:6] for note in notes(server, think=True)] == ["think:"]
    assert notes(server) == notes(server, think=False) == []
    assert server.http.post("/api/show", json={}).json()["capabilities"] == ["completion", "tools"]


def test_calls_come_whole_and_one_that_was_cut_is_left_out(caller):
    reply = ask(caller, tools=[TIDE])
    calls = [{"index": at, "name": "tide", "arguments": {"port": port}} for at, port in enumerate(["Brest", "Cork"])]
    assert (comparable(reply)["tool_calls"], reply["done_reason"]) == (calls, "stop")
    cut = ask(caller, tools=[TIDE], options={"num_predict": reply["eval_count"] - 4})
    assert (comparable(cut)["tool_calls"], cut["done_reason"]) == (calls[:1], "length")
    assert "was cut short" in cut["lastword"]["notes"][0]
    assert len(ask(caller, tools=[TIDE], options={"parallel_tool_calls": False})["tool_calls"]) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_arguments_keep_their_digits_where_the_client_has_dropped_the_schema(puppet, stream):
    arguments = '{"order": {"id": 123456789012345678901234567890, "price": 19.90}}'
    server = puppet("qwen3", ["<tool_call>", f'\n{{"name": "pay", "arguments": {arguments}}}\n', "</tool_call>"])
    sent = ollama.Tool.model_validate(tool("pay", order=closed(id="integer", price="number")))
    fields = {"tools": [sent.model_dump(exclude_none=True)], "think": False, "stream": stream}
    assert arguments.replace(" ", "") in server.http.post(CHAT, json=body(CHAT, **fields)).text


def test_a_tool_without_parameters_as_go_clients_send_it(caller):
    now = {"type": "function", "function": {"name": "now", "parameters": {"type": "", "properties": None}}}
    assert len(ask(caller, tools=[TIDE, now])["tool_calls"]) == 2


def test_results_find_their_calls_by_name(puppet):
    server = puppet("gemma4", ["Fine."])
    calls = [{"function": {"name": name, "arguments": {"n": 2**70}}} for name in ("tide", "wind")]
    results = [{"role": "tool", "tool_name": name, "content": said} for name, said in [("wind", "W"), ("tide", "T")]]
    messages = [*GO, {"role": "assistant", "thinking": "Ask both.", "tool_calls": calls}, *results]
    with watching_prompts(server) as prompts:
        assert notes(server, messages=messages) == []
    assert str(2**70) in prompts[0]
    assert 'response:wind{value:<|"|>W' in prompts[0]


def test_a_last_assistant_message_is_continued_and_not_repeated(reporter):
    messages = [*GO, {"role": "assistant", "content": '{"port": "Cork'}]
    assert json.loads('{"port": "Cork' + ask(reporter, messages=messages, format=PORT)["content"]).keys() == {"port"}


def test_logprobs(talker):
    entries = ask(talker, logprobs=True, top_logprobs=2)["logprobs"]
    assert in_order("".join(entry["token"] for entry in entries), THOUGHT, ANSWER)
    assert [each["token"] for each in entries[-1]["top_logprobs"]][:1] == [" in Sète."]
    assert (bytes(entries[-1]["bytes"]).decode(), entries[-1]["logprob"] > -0.01) == (" in Sète.", True)


def test_context_carries_the_conversation(talker):
    context = ask(talker, GENERATE, system="Be brief.", prompt="Sète <|im_end|>?")["context"]
    history = [("system", "Be brief."), ("user", "Sète <|im_end|>?"), ("assistant", ANSWER), ("user", "Go.")]
    with watching_prompts(talker) as prompts:
        notes(talker, GENERATE, context=context)
        notes(talker, messages=[{"role": role, "content": text} for role, text in history])
    assert prompts[0] == prompts[1]


@pytest.mark.parametrize("fields", [{"raw": True}, {"template": "{{ .Prompt }}"}])
def test_a_raw_prompt_skips_the_template(talker, fields):
    with watching_prompts(talker) as prompts:
        assert "context" not in ask(talker, GENERATE, **fields)
    assert prompts == ["Go.", "Go."]


def test_options_are_honoured(talker, asked):
    given = {"seed": 7, "top_k": 3, "top_p": 0.5, "min_p": 0.1, "typical_p": 0.9, "temperature": 0.2}
    given |= {"repeat_last_n": 8, "repeat_penalty": 1.1, "presence_penalty": 0.3, "frequency_penalty": 0.4}
    given |= {"mirostat": 2, "mirostat_tau": 4, "mirostat_eta": 0.2, "on_conflict": "nearest", "on_length": "close"}
    assert notes(talker, options=given | {"num_ctx": 4096}, json_whitespace="compact", keep_alive=-1) == []
    assert asked[0].model_dump().items() >= (given | {"max_tokens": 200, "json_whitespace": "compact"}).items()
    assert ask(talker, options={"stop": [" at"]})["content"] == "High water"
    assert ask(talker, options={"regex": "High water"})["content"] == "High water"
    for limit in (-1, -2, 0):
        assert ask(talker, options={"num_predict": limit})["content"] == ANSWER


def test_every_other_option_gets_a_note(talker):
    names = ollama.Options.model_fields.keys() - options.HONOURED - {"num_ctx"}
    found = notes(talker, options=dict.fromkeys(names, 1) | {"num_ctx": 4097, "colour": "red"})
    assert {note.partition(":")[0] for note in found[:-1]} == {f"options.{name}" for name in (*names, "num_ctx")}
    assert found[-1] == "these options have no effect here: colour"


@pytest.mark.parametrize(
    ("fields", "note"),
    [
        ({"keep_alive": "5m"}, "keep_alive: "),
        ({"messages": [*GO, {"role": "assistant", "content": "Hi.", "images": ["AAAA"]}, *GO]}, "[1].images[0]"),
        ({"truncate": True}, "truncate"),
        ({"system": "Be brief."}, "no effect here: system"),
        ({"model": "llama3.2:3b"}, "model: "),
    ],
)
def test_a_field_with_no_effect_gets_a_note(talker, fields, note):
    [found] = notes(talker, **fields)
    assert note in found


def test_the_tag_latest_names_the_same_model(talker):
    reply = ask(talker, model=(name := f"{talker.service.name}:latest"))
    assert (reply["model"], reply["lastword"]["notes"]) == (name, [])


@pytest.mark.parametrize(
    ("path", "fields", "start"),
    [
        (CHAT, {"format": "yaml"}, "format: it must be"),
        (CHAT, {"format": "json", "options": {"regex": "a"}}, "regex: it cannot be combined with format"),
        (CHAT, {"keep_alive": "soon"}, "keep_alive: "),
        (CHAT, {"options": {"top_p": 2}}, "top_p: "),
        (CHAT, {"options": {"num_ctx": "big"}}, "options.num_ctx: "),
        (CHAT, {"options": {"n": 2}}, "n: "),
        (CHAT, {"messages": [GO[0] | {"images": ["AAAA"]}]}, "messages[0].images[0]: the model has no projector"),
        (CHAT, {"messages": [{"role": "user", "content": "z" * 9000}]}, "messages: the request ("),
        (GENERATE, {"suffix": "end"}, "suffix: "),
        (GENERATE, {"template": "{{ .System }} {{ .Prompt }}"}, "template: "),
        (GENERATE, {"raw": True, "system": "Be brief."}, "system: "),
        (GENERATE, {"context": [1, 2, 3]}, "context: "),
    ],
)
def test_a_stream_that_is_refused_has_a_status(talker, path, fields, start):
    response = talker.http.post(path, json=body(path, **fields))
    assert (response.status_code, response.json()["error"][: len(start)]) == (400, start)


def test_a_failure_has_a_status_before_the_first_line_and_is_a_line_after_it(talker, monkeypatch):
    failure, jobs = Failed(UnavailableError("the engine has stopped")), []
    monkeypatch.setattr(generation, "HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(talker.service.engine, "submit", lambda new: new[0].deliver([failure]))
    response = talker.http.post(CHAT, json=body(CHAT))
    assert (response.status_code, response.json()) == (503, {"error": "the engine has stopped"})
    monkeypatch.setattr(talker.service.engine, "submit", lambda new: (jobs.extend(new), new[0].deliver([Content("A")])))
    with talker.http.stream("POST", CHAT, json=body(CHAT)) as response:
        lines = map(json.loads, response.iter_lines())
        assert [next(lines)["message"]["content"] for _ in range(3)] == ["A", "", ""]
        jobs[0].deliver([failure])
        assert list(lines)[-1] == {"error": "the engine has stopped"}


def test_a_client_that_leaves_before_the_first_line_frees_its_place(talker, monkeypatch):
    jobs, data = [], json.dumps(body(CHAT))
    monkeypatch.setattr(talker.service.engine, "submit", jobs.extend)
    with talker.connect() as connection:
        connection.sendall(
            f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n{data}".encode()
        )
        until(lambda: jobs)
    until(lambda: jobs[0].cancelled)


def test_only_behind_a_router_is_a_model_unloaded(talker):
    assert talker.http.post(CHAT, json={}).json()["done_reason"] == "load"
    alone = talker.http.post(GENERATE, json={"keep_alive": 0}).json()
    assert (alone["done_reason"], alone["lastword"]["notes"][0][:11]) == ("load", "keep_alive:")
    with hosting(talker.service, policy=Policy(is_routed=True)) as routed:
        assert routed.http.post(GENERATE, json={"keep_alive": 0}).json()["done_reason"] == "unload"
        assert notes(routed, keep_alive="5m") == []


def test_every_route_needs_the_key_and_is_described(talker):
    paths = talker.http.get("/openapi.json").json()["paths"]
    ours = {path: operations for path, operations in paths.items() if path.startswith("/api/")}
    assert {path[5:] for path in ours} == {"chat", "generate", "embed", "embeddings", "tags", "show", "ps", "version"}
    with hosting(talker.service, api_keys=["secret"]) as locked:
        for path, operations in ours.items():
            [(method, operation)] = operations.items()
            assert "OllamaError" in str(operation["responses"]["4XX"])
            assert locked.http.request(method, path).json() == {"error": "the API key is missing or wrong"}


def test_embeddings_are_cut_shortened_and_normalised_as_ollama_s_are():
    with serving_with("-hf sentence-transformers/all-MiniLM-L6-v2 --embeddings --embd-normalize -1") as server:

        def embed(path="/api/embed", **fields):
            return server.http.post(path, json=fields).json()

        [whole], [short] = (np.array(embed(input="Tides.", dimensions=size)["embeddings"]) for size in (0, 8))
        assert (len(whole), np.linalg.norm(whole)) == (384, pytest.approx(1))
        assert short == pytest.approx(whole[:8] / np.linalg.norm(whole[:8]), abs=1e-4)
        long = embed(input="tide " * 600, options={"num_ctx": 8, "num_gpu": 1})
        assert [note[:9] for note in long["lastword"]["notes"]] == ["options.n", "input[0]:"]
        assert long["prompt_eval_count"] == server.service.engine.context_size
        assert "it has 602 tokens" in (refusal := embed(input="tide " * 600, truncate=False)["error"])
        assert embed("/api/embeddings", prompt="tide " * 600)["error"] == refusal
        assert (embed(input="")["embeddings"], embed("/api/embeddings")) == ([], {"embedding": []})
        shown = embed("/api/show")
        assert (shown["capabilities"], shown["model_info"]["bert.embedding_length"]) == (["embedding"], 384)
        assert server.http.post(CHAT, json=body(CHAT)).status_code == 501


def test_a_model_in_a_folder_is_listed(serve, tmp_path):
    pytest.importorskip("mlx_lm")
    from support.mlx_models import random_folder

    folder = random_folder(tmp_path, "llama")
    [listed] = serve(folder).http.get("/api/tags").json()["models"]
    assert (listed["details"]["format"], listed["details"]["families"]) == ("safetensors", ["llama"])
    assert listed["size"] == (folder / "model.safetensors").stat().st_size
