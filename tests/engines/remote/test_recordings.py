"""Exchanges with a real vLLM, played back. To record them anew, delete the file and set LASTWORD_TEST_VLLM."""

import json
from contextlib import closing
from pathlib import Path

import httpx
from aiohttp import web
from engines.remote.double import Double
from engines.remote.remotes import relaying
from support.ggufs import FAMILIES
from support.servers import SMALL_MODEL

RECORDING = Path(__file__).with_name("vllm-exchanges.jsonl")
LONGEST = 24
ODD = r'\s*\{\s*"odd"\s*:\s*(true|false)\s*\}'
OPTIONAL = {"min_p", "cache_salt"}


def converse(server):
    reply = server.create("Is 7 odd?", regex="yes|no", reasoning_effort="none", logprobs=True, top_logprobs=2)
    [entry] = reply.choices[0].logprobs.content
    assert entry.token == entry.top_logprobs[0].token == reply.choices[0].message.content
    assert 0 > entry.logprob >= entry.top_logprobs[1].logprob

    fields = {"regex": ODD, "reasoning_budget_tokens": 2, "logit_bias": [["<|im_end|>", False]]}
    reply = server.streamed("Is 7 odd?", **fields)
    assert (json.loads(reply.content).keys(), reply.finish, reply.report["reasoning_cut"]) == ({"odd"}, "stop", True)
    assert reply.reasoning


def recorder(url, exchanges):
    async def handle(_, __, body):
        body |= {"model": SMALL_MODEL, "max_tokens": min(body["max_tokens"], LONGEST)}
        answer = httpx.post(f"{url}/v1/completions", json=body, timeout=120)
        exchanges.append({"fields": sorted(body), "status": answer.status_code, "answer": answer.text})
        return web.Response(text=answer.text, status=answer.status_code)

    return handle


def player(exchange):
    async def handle(_, __, body):
        assert set(body) - OPTIONAL == set(exchange["fields"]) - OPTIONAL
        return web.Response(text=exchange["answer"], status=exchange["status"])

    return handle


def test_a_real_vllms_answers_are_understood(request, small_repository):
    with closing(Double("vllm", weights=None)) as engine:
        if RECORDING.exists():
            exchanges = [json.loads(line) for line in RECORDING.read_text("utf-8").splitlines()]
            engine.stand_ins += map(player, exchanges)
        else:
            engine.stand_ins += [recorder(request.getfixturevalue("real_vllm").url, exchanges := [])] * 20
        with relaying(engine, small_repository, template=FAMILIES["qwen3.5"].template) as server:
            converse(server)
    assert len(engine.bodies) == len(exchanges)
    if not RECORDING.exists():
        RECORDING.write_text("".join(json.dumps(exchange) + "\n" for exchange in exchanges), "utf-8")
