"""Large bodies and replies are handled off the event loop, in short stretches. Calls are counted, not timed."""

import json
import sys
import threading
from collections import Counter
from contextlib import contextmanager

import pytest
from server.http.rig import CHAT, chat, error_of, events, running

from lastword.base import priority
from lastword.core.exact_json import Digits
from lastword.core.request import Message, Request, Tool
from lastword.server.dialects import usage
from lastword.server.http import errors, generation, offload
from lastword.server.http.encoding import encode, lazy_list

MANY = 5000
LONGEST_STRETCH = 4000
"""Calls between two chances for the decode loop: about a millisecond."""
HELLO = chat()["messages"]
PROMPT = {"prompt": "Go.", "temperature": 0, "max_tokens": 40}
RESPONSE = {"input": "Go.", "temperature": 0, "max_output_tokens": 40}
ANSWER_AT_ONCE = {"chat_template_kwargs": {"enable_thinking": False}}


@pytest.fixture(scope="module")
def server(rambler):
    with running(rambler) as client:
        yield client


class Stretches:
    """The most calls that a thread made without giving way."""

    def __init__(self):
        self.longest = self.calls = self.total = 0
        self.place = None

    def __call__(self, frame, event, _):
        if event == "call" and frame.f_code is priority.give_way.__code__ and priority._thread.in_background:
            self.calls = 0
        elif event in ("call", "c_call"):
            self.calls += 1
            self.total += 1
            if self.calls > self.longest:
                self.longest, self.place = self.calls, f"{frame.f_code.co_filename}:{frame.f_lineno}"

    @contextmanager
    def counting(self):
        self.calls = 0
        sys.setprofile(self)
        try:
            yield self
        finally:
            sys.setprofile(None)


@pytest.fixture
def workers(monkeypatch):
    """Counts what runs on the workers."""
    stretches, submit = Stretches(), offload._WORKERS.submit
    monkeypatch.setattr(offload._WORKERS, "submit", lambda work: submit(stretches.counting()(work)))
    return stretches


@pytest.fixture
def writers(monkeypatch):
    """How many log-probabilities each thread has written."""
    counts, entry = Counter(), usage._entry

    def counted(candidate):
        counts["worker" if threading.current_thread().name.startswith("lastword-large") else "loop"] += 1
        return entry(candidate)

    monkeypatch.setattr(usage, "_entry", counted)
    return counts


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "body"),
    [(CHAT, chat(top_logprobs=5)), ("/v1/messages", chat()), ("/v1/responses", RESPONSE), ("/completion", PROMPT)],
)
def test_a_small_request_needs_no_worker(server, workers, path, body, stream):
    assert server.post(path, json=body | {"stream": stream}).status_code == 200
    assert workers.total == 0


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, chat(n=2, max_tokens=40, top_logprobs=20, trace=True, **ANSWER_AT_ONCE)),
        ("/v1/completions", PROMPT | {"n": 2, "logprobs": 20, "return_tokens": True}),
        ("/completion", PROMPT | {"n": 2, "n_probs": 20}),
        ("/v1/responses", RESPONSE | {"top_logprobs": 20} | ANSWER_AT_ONCE),
    ],
)
def test_a_large_reply_is_written_by_a_worker_in_pieces(server, workers, writers, path, body):
    response = server.post(path, json=body)
    assert response.headers["content-type"] == "application/json"
    assert json.dumps(response.json()).count('"bytes"') >= 30 * 21
    assert writers["loop"] == 0 < writers["worker"]
    assert workers.longest < LONGEST_STRETCH < workers.total, workers.place


def test_a_stream_repeats_its_tokens_on_a_worker(server, writers):
    body = RESPONSE | {"top_logprobs": 20, "stream": True} | ANSWER_AT_ONCE
    messages = events(server.post("/v1/responses", json=body).text)
    assert [message["sequence_number"] for message in messages] == list(range(len(messages)))
    streamed = [entry for message in messages if "delta" in message for entry in message["logprobs"]]
    assert messages[-1]["response"]["output"][-1]["content"][0]["logprobs"] == streamed
    assert writers["loop"] <= 21 * len(streamed) < writers["worker"]


def test_events_that_have_piled_up_are_written_a_few_at_a_time(server, monkeypatch):
    sizes, batches, start = [], generation.Generation.batches, server.service.start

    def all_at_the_end(decoders, deliver):
        kept = []

        def keep(choice, new):
            kept.extend(new)
            if isinstance(new[-1], generation.Finished):
                deliver(choice, kept)

        return start(decoders, keep)

    async def measured(self):
        async for batch in batches(self):
            sizes.append(len(batch))
            yield batch

    body = chat(max_tokens=150, logprobs=True, **ANSWER_AT_ONCE)
    whole = server.post(CHAT, json=body).json()["choices"][0]["message"]["content"]
    monkeypatch.setattr(server.service, "start", all_at_the_end)
    monkeypatch.setattr(generation.Generation, "batches", measured)
    chunks = events(server.post(CHAT, json=body | {"stream": True}).text)
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == whole
    assert max(sizes) <= 64 < 150 < sum(sizes)


BAD = [None] * MANY
BAD_MAP = dict.fromkeys((f"k{number}" for number in range(MANY)), ())


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        (CHAT, {"messages": BAD}, "messages[0]"),
        (CHAT, {"messages": [{"role": "user", "content": BAD}]}, "messages[0].content[0]"),
        (CHAT, {"messages": [{"role": "assistant", "tool_calls": BAD}]}, "messages[0].tool_calls[0]"),
        (CHAT, chat(tools=[0] * 1000), "tools[0]"),
        (CHAT, chat(preserved_tokens=BAD), "preserved_tokens[0]"),
        (CHAT, chat(logit_bias=BAD), "logit_bias[0]"),
        (CHAT, chat(logit_bias=BAD_MAP), "logit_bias.k0"),
        (CHAT, chat(structured_outputs=BAD_MAP), "structured_outputs.k0"),
        (CHAT, chat(structured_outputs={"choice": BAD}), "structured_outputs.choice[0]"),
        ("/v1/messages", {"messages": BAD}, "messages[0]"),
        ("/v1/messages", chat(system=BAD), "system[0]"),
        ("/v1/messages/count_tokens", {"messages": [{"role": "user", "content": BAD}]}, "messages[0].content[0]"),
        ("/v1/responses", {"input": BAD}, "input[0]"),
        ("/v1/responses", {"input": [{"output": BAD}]}, "input[0].output[0]"),
        ("/v1/responses", RESPONSE | {"include": BAD}, "include[0]"),
        ("/v1/responses", RESPONSE | {"metadata": BAD_MAP}, "metadata.k0"),
        ("/completion", {"prompt": BAD}, "prompt[0]"),
        ("/completion", {"prompt": [1, *BAD]}, "prompt[0][1]"),
        ("/detokenize", {"tokens": BAD}, "tokens[0]"),
    ],
)
def test_validation_stops_at_the_first_fault(server, workers, monkeypatch, path, body, field):
    counts, explain = [], errors.explain
    monkeypatch.setattr(errors, "explain", lambda problems: counts.append(len(problems)) or explain(problems))
    response = server.post(path, json=body)
    assert response.status_code == 400
    assert response.json()["error"]["message"].startswith(f"{field}: ")
    assert counts[0] <= 4
    assert workers.total


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        (CHAT, chat(messages=HELLO * MANY), 400),
        (CHAT, chat(messages=[{"role": "user", "content": [{"text": ""}] * MANY}]), 200),
        ("/v1/messages", chat(messages=HELLO * MANY), 400),
        ("/v1/messages", chat(messages=[{"role": "user", "content": [{"text": ""}] * MANY}]), 200),
        ("/v1/responses", {"input": HELLO * MANY}, 400),
        ("/v1/responses", RESPONSE | {"tools": [{"type": "web_search"}] * 1000, "stream": True}, 200),
        ("/detokenize", {"tokens": [70] * MANY}, 200),
    ],
)
def test_a_large_body_is_read_by_a_worker_in_pieces(server, workers, path, body, status):
    response = server.post(path, json=body)
    assert response.status_code == status, response.text
    assert workers.longest < LONGEST_STRETCH < workers.total, workers.place


@pytest.mark.parametrize("body", ["[1]", "null", '{"messages": [{"role": "x"}]}', '{"n": 0, "messages": 1}', "{"])
def test_the_size_of_a_body_does_not_change_its_error(server, body):
    small, large = (error_of(server.post(CHAT, content=" " * size + body), 400) for size in (0, 1 << 18))
    assert small["message"].partition(" at line")[0] == large["message"].partition(" at line")[0]


def test_many_tokens_go_both_ways(server):
    text = "Tide ☃ " * 500
    pieces = server.post("/tokenize", json={"content": text, "with_pieces": True}).json()["tokens"]
    tokens = server.post("/tokenize", json={"content": text}).json()["tokens"]
    assert [piece["id"] for piece in pieces] == tokens
    assert server.post("/detokenize", json={"tokens": tokens}).json() == {"content": text}


@pytest.mark.parametrize("count", [0, 1, 8, 9, 16, 17])
def test_pieces_make_the_same_json(count):
    def document(array, number):
        return {"é\n": [array(range(count), lambda n: {"n": array(range(n), str)}), (), {}], "x": number}

    plain = document(lambda items, make: list(map(make, items)), 19.9)
    expected = json.dumps(plain, ensure_ascii=False, separators=(",", ":")).replace("19.9", "19.90")
    assert encode(document(lazy_list, Digits("19.90"))).decode() == expected


def _tools(count, properties):
    def parameters(number):
        return {"type": "object", "properties": {f"p{number}_{at}": {"type": "integer"} for at in range(properties)}}

    return tuple(Tool(f"tool_{number}", "Counts.", parameters(number)) for number in range(count))


@pytest.mark.parametrize(
    "wish",
    [
        Request(messages=(Message("user", "a"), Message("assistant", "b")) * 500 + (Message("user", "a"),)),
        Request(messages=(Message("user", "Go."),), tools=_tools(100, 3)),
        Request(messages=(Message("user", "Go."),), tools=_tools(1, 200)),
    ],
    ids=["messages", "tools", "properties"],
)
def test_rendering_and_compiling_give_way(server, monkeypatch, wish):
    monkeypatch.setattr(server.service.engine, "context_size", 1 << 20)
    server.service.prepare(Request(messages=(Message("user", "Go."),), tools=_tools(1, 1)))  # Fills one-time caches.
    with Stretches().counting() as stretches:
        server.service.prepare(wish)
    assert stretches.longest < 5 * LONGEST_STRETCH < stretches.total, stretches.place
