"""Ollama's Python and JavaScript clients, and LangChain's ChatOllama."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import ollama
import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_ollama import ChatOllama, OllamaEmbeddings
from server.dialects.common import ANSWER, BREST, THOUGHT, Tide, in_order, watching_prompts
from support.ggufs import random_model
from support.projectors import data_url, noise, random_projector, saved, showing
from support.servers import serving_with

NODE = Path(__file__).parent / "node"
GO = [{"role": "user", "content": "Go."}]
GREEDY = {"temperature": 0, "num_predict": 200}
PICTURE = noise(0)
TEXTS = ["One.", "Two."]


def tide(port: str, days: int | str | None = None):
    """The tide at a port.

    Args:
        port: Its name.
    """


def client(server):
    return ollama.Client(host=server.url, trust_env=False)


def langchain(server, **settings):
    settings = {"client_kwargs": {"trust_env": False}} | GREEDY | settings
    return ChatOllama(base_url=server.url, model=server.service.name, **settings)


@pytest.fixture(scope="module")
def seer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seer")
    model, projector = random_model(folder, "qwen35", "qwen3.5"), random_projector(folder, "qwen35")
    with serving_with(f"-m {model} --mmproj {projector} -c 2048 --reasoning off") as server:
        yield server


@contextmanager
def watching_cells(server):
    seen, start = [], server.service.start
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server.service, "start", lambda all, to: seen.append(all[0].task.prompt) or start(all, to))
        yield seen


@pytest.fixture
def sees_the_picture(seer):
    """Checks that each prompt has the cells that the chat route gives for the picture and the text."""
    with watching_cells(seer) as seen:
        yield
        seer.http.post("/v1/chat/completions", json={"messages": showing(PICTURE, "Go."), "max_tokens": 1})
    assert len(seen) > 1
    assert all(tokens == seen[-1] for tokens in seen)


@pytest.fixture(scope="module")
def embedder(rambler):
    with serving_with(f"-m {rambler} --embeddings --pooling mean -c 256") as server:
        yield server


@pytest.fixture(scope="module")
def vectors(embedder):
    data = embedder.http.post("/v1/embeddings", json={"input": TEXTS}).json()["data"]
    return pytest.approx(np.array([item["embedding"] for item in data]), abs=1e-3)


def has_the_round_trip(prompt):
    return in_order(prompt, '"Brest"', '"Cork"', "Calm at Brest", "Calm at Cork")


def test_python_a_schema_with_thinking(reporter):
    reply = client(reporter).chat("local", GO, format=Tide.model_json_schema(), think=True, options=GREEDY)
    assert (reply.message.thinking, Tide.model_validate_json(reply.message.content)) == (THOUGHT, BREST)
    reply = client(reporter).generate("local", "Go.", format=Tide.model_json_schema(), think=True, options=GREEDY)
    assert (reply.thinking, Tide.model_validate_json(reply.response)) == (THOUGHT, BREST)


def test_python_a_tool_round_trip(caller):
    with watching_prompts(caller) as prompts:
        message = client(caller).chat("local", GO, tools=[tide], options=GREEDY).message
        calls = [call.function for call in message.tool_calls]
        results = [{"role": "tool", "tool_name": f.name, "content": f"Calm at {f.arguments['port']}"} for f in calls]
        client(caller).chat("local", [*GO, message, *results], tools=[tide], options=GREEDY)
    assert '"type": ["integer", "string"]' in prompts[0]
    assert has_the_round_trip(prompts[1])
    assert THOUGHT in prompts[1]


def test_python_a_stream(talker):
    *parts, last = client(talker).chat("local", GO, stream=True, options=GREEDY)
    assert "".join(part.message.thinking or "" for part in parts) == THOUGHT
    assert "".join(part.message.content for part in parts) == ANSWER
    assert (last.done, last.done_reason, any(part.done for part in parts)) == (True, "stop", False)


@pytest.mark.usefixtures("sees_the_picture")
def test_python_an_image(seer):
    client(seer).chat("local", [GO[0] | {"images": [saved(PICTURE)]}], options={"num_predict": 1})
    client(seer).generate("local", "Go.", images=[saved(PICTURE)], options={"num_predict": 1})


def test_python_an_image_in_a_raw_prompt(seer):
    with watching_cells(seer) as prompts:
        for prompt in ("A[img-0]B", "AB"):
            client(seer).generate("local", prompt, raw=True, images=[saved(PICTURE)], options={"num_predict": 1})
    placed, first = prompts
    a, b = seer.service.vocabulary.encode("AB")
    assert (placed[0], placed[1:-1], placed[-1]) == (a, first[:-2], b)


def test_python_embeddings(embedder, vectors):
    assert np.array(client(embedder).embed("local", TEXTS).embeddings) == vectors
    raw = np.array([client(embedder).embeddings("local", text).embedding for text in TEXTS])
    lengths = np.linalg.norm(raw, axis=1, keepdims=True)
    assert raw / lengths == vectors
    assert abs(lengths - 1).min() > 0.1


def test_python_lists_and_shows_the_model(seer, embedder):
    [listed], [running], shown = client(seer).list().models, client(seer).ps().models, client(seer).show("local")
    assert (listed.model, listed.size) == (seer.service.name, Path(seer.service.engine.facts.path).stat().st_size)
    assert (running.digest, running.context_length) == (listed.digest, 2048)
    assert (shown.details.format, shown.details.family) == ("gguf", "qwen35")
    assert shown.modelinfo[f"{shown.modelinfo['general.architecture']}.context_length"] == 2048
    assert shown.capabilities == ["completion", "tools", "thinking", "vision"]
    assert shown.template == seer.service.prompter.template.source
    assert "embedding" in client(embedder).show("local").capabilities


def test_python_gets_refusals_with_their_status(talker):
    with pytest.raises(ollama.ResponseError, match="-hf") as refusal:
        client(talker).delete("local")
    assert refusal.value.status_code == 501
    with pytest.raises(ollama.ResponseError, match=r"^format: ") as refusal:
        next(client(talker).chat("local", GO, stream=True, format={"type": "integer", "minimum": 2, "maximum": 1}))
    assert refusal.value.status_code == 400


def test_langchain_a_schema_with_thinking(reporter):
    model = langchain(reporter, reasoning=True, validate_model_on_init=True)
    reply = model.with_structured_output(Tide, include_raw=True).invoke("Go.")
    assert (reply["raw"].additional_kwargs["reasoning_content"], reply["parsed"]) == (THOUGHT, BREST)


def test_langchain_a_tool_round_trip(caller):
    model = langchain(caller).bind_tools([tide])
    with watching_prompts(caller) as prompts:
        reply = model.invoke("Go.")
        results = [ToolMessage(f"Calm at {call['args']['port']}", tool_call_id=call["id"]) for call in reply.tool_calls]
        model.invoke([HumanMessage("Go."), reply, *results])
    assert has_the_round_trip(prompts[1])


def test_langchain_a_stream(talker):
    first, *rest = langchain(talker).stream("Go.")
    whole = sum(rest, first)
    assert (whole.content, whole.usage_metadata["output_tokens"]) == (ANSWER, talker.plain().tokens)


@pytest.mark.usefixtures("sees_the_picture")
def test_langchain_an_image(seer):
    parts = [{"type": "image_url", "image_url": data_url(PICTURE)}, {"type": "text", "text": "Go."}]
    langchain(seer, num_predict=1).invoke([HumanMessage(parts)])


def test_langchain_embeddings(embedder, vectors):
    model = OllamaEmbeddings(base_url=embedder.url, model="local", client_kwargs={"trust_env": False})
    assert np.array(model.embed_documents(TEXTS)) == vectors


@pytest.mark.skipif(
    not (shutil.which("node") and (NODE / "node_modules" / "ollama").exists()),
    reason="it needs Node and `npm install --no-package-lock --prefix tests/server/dialects/node`",
)
@pytest.mark.usefixtures("sees_the_picture")
def test_javascript(reporter, caller, talker, seer, embedder, vectors, tmp_path):
    (picture := tmp_path / "picture.png").write_bytes(saved(PICTURE))
    urls = [server.url for server in (reporter, caller, talker, seer, embedder)]
    with watching_prompts(caller) as prompts:
        done = subprocess.run(
            ["node", NODE / "ollama.mjs", picture, *urls], capture_output=True, text=True, timeout=300
        )
    assert done.returncode == 0, done.stderr[-3000:]
    got = json.loads(done.stdout.splitlines()[-1])
    message = got["report"]["message"]
    assert (message["thinking"], Tide.model_validate_json(message["content"])) == (THOUGHT, BREST)
    assert [field["pointer"] for field in got["report"]["lastword"]["fields"]] == ["/port", "/metres"]
    assert has_the_round_trip(prompts[1])
    assert "".join(part["message"]["content"] for part in got["stream"]) == ANSWER
    assert np.array(got["embeddings"]) == vectors
    assert (got["refusal"][0], "-hf" in got["refusal"][1]) == (501, True)
