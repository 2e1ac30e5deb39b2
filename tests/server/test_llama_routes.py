"""The routes that llama-server's clients call beside those that generate."""

import json

import pytest
from support.servers import serving_with


@pytest.fixture(scope="module")
def server(rambler):
    with serving_with(f"-m {rambler} -np 2 -a first,Tide2-8B-Q4_K_M") as server:
        yield server


def test_props_and_models_name_the_model(server, rambler):
    props, [model] = server.http.get("/props").json(), server.http.get("/v1/models").json()["data"]
    assert (props["model_path"], props["total_slots"]) == (str(rambler), 2)
    assert (model["id"], model["aliases"]) == ("first", ["first", "Tide2-8B-Q4_K_M"])


@pytest.mark.parametrize(
    ("name", "has_note"),
    [
        *((name, False) for name in ("first", "", "default", "local-model", "tide2:8b", "org/Tide2-8B-GGUF:Q4_K_M")),
        *((name, True) for name in ("gpt-4o", "tide2:14b", "tide3:latest", "org/Moon-8B")),
    ],
)
def test_asking_for_another_model_gets_a_note(server, name, has_note):
    body = {"model": name, "messages": [{"role": "user", "content": "Go."}], "max_tokens": 1}
    reply = server.http.post("/v1/chat/completions", json=body).json()
    assert (reply["model"], f"'{name}' was asked for" in str(reply["lastword"])) == ("first", has_note)


def test_slots_show_who_is_busy_but_not_what_they_wrote(server):
    body = {"prompt": "A secret.", "stream": True, "ignore_eos": True, "reasoning_budget_message": "secret"}
    with server.http.stream("POST", "/completion", json=body) as stream:
        lines = stream.iter_lines()
        next(lines)
        slots = server.http.get("/slots").json()
    assert [slot["id"] for slot in slots] == [0, 1]
    [busy] = [slot for slot in slots if slot["is_processing"]]
    assert busy["next_token"][0]["n_decoded"] > 0
    assert "secret" not in json.dumps(slots)


def test_any_number_of_probabilities_can_be_had(server):
    body = {"prompt": "Go.", "n_predict": 2, "n_probs": 100_000}
    first, _ = server.http.post("/completion", json=body).json()["completion_probabilities"]
    assert len(first["top_logprobs"]) == len(server.service.vocabulary)
    assert "2,000,000 log-probabilities" in server.refusal(logprobs=True, top_logprobs=300, n=64, max_tokens=1000)


def test_a_prompt_may_mix_tokens_and_text(server):
    def completed(prompt):
        reply = server.http.post("/completion", json={"prompt": prompt, "n_predict": 8, "temperature": 0}).json()
        return reply["tokens_evaluated"], reply["content"]

    assert completed(["7+", *server.service.vocabulary.encode("8"), "=?"]) == completed("7+8=?")


@pytest.mark.parametrize(
    ("path", "status", "advice"),
    [
        ("/api/pull", 501, "-hf"),
        ("/api/blobs/sha256:0", 501, "--models-dir"),
        ("/api/v0/models", 404, "/v1/models"),
        ("/infill", 501, "/completion"),
        ("/models/load", 501, "--models-dir"),
        ("/v1/embeddings", 501, "--embeddings"),
        ("/v1/rerank", 501, "--reranking"),
        ("/nowhere", 404, "/openapi.json"),
    ],
)
def test_a_route_that_is_missing_says_what_to_use(server, path, status, advice):
    response = server.http.post(path, json={"input": "a", "query": "b"})
    error = response.json()["error"]
    message = error if path.startswith("/api/") else error["message"]
    assert (response.status_code, advice in message) == (status, True)
