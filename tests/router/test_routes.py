"""One router with keys, and models of every kind."""

import json
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

import anthropic
import httpx
import ollama
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families
from router.routers import TEXTS, routing, three_models, until
from support.ggufs import random_model
from support.heads import random_pair
from support.mlx_models import random_folder
from support.projectors import noise, random_projector, showing

from lastword.router.app import create_app
from lastword.server.http.policy import Policy

KEY, OTHER_KEY, TOKEN = "first-key-4711", "second-key-4711", "hf_token4711"
USER = [{"role": "user", "content": "Go."}]


@pytest.fixture(scope="module")
def router(tmp_path_factory):
    folder = three_models(tmp_path_factory.mktemp("models"))
    (folder / "broken.gguf").write_text("no model")
    (seeing := folder / "seeing").mkdir()
    pair = random_pair(seeing, "mtp-side")
    pair.model.rename(seeing / "weights.gguf")
    pair.head.rename(seeing / "mtp-weights.gguf")
    random_projector(seeing, "qwen35").rename(seeing / "mmproj-F16.gguf")
    if find_spec("mlx_lm"):
        random_folder(folder, "llama").rename(folder / "apple")
    other = tmp_path_factory.mktemp("other")
    (preset := other / "models.ini").write_text(
        f"[*]\nc = 1024\n[ant]\nalias = emmet\ntags = small\n[vectors]\nm = {random_model(other, 'llama')}\n"
        "embeddings = on\npooling = mean\n"
    )
    flags = f"--models-dir {folder} --models-preset {preset} --models-max 0 --log-jsonl --api-key {KEY} -hft {TOKEN}"
    with routing(f"{flags} --api-prefix /llm", other, LLAMA_API_KEY=OTHER_KEY) as router:
        router.http.headers["authorization"] = f"Bearer {KEY}"
        yield router


def test_each_dialect_reaches_the_model_that_it_names(router):
    client = openai.OpenAI(base_url=f"{router.launch.url}/v1", api_key=KEY)
    chunks = client.chat.completions.create(model="ant", messages=USER, temperature=0, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == TEXTS["ant"]
    assert client.responses.create(model="bee", input="Go.", temperature=0).output_text == TEXTS["bee"]
    messages = anthropic.Anthropic(base_url=router.launch.url, api_key=KEY).messages
    message = messages.create(model="bee", messages=USER, max_tokens=9, extra_body={"temperature": 0})
    assert (message.model, message.content[0].text) == ("bee", TEXTS["bee"])
    assert messages.count_tokens(model="bee", messages=USER).input_tokens > 3
    assert client.embeddings.create(model="vectors", input="Go.").data[0].embedding
    llama = ollama.Client(router.launch.url, headers={"authorization": KEY})
    parts = llama.chat("ant:latest", USER, stream=True, options={"temperature": 0})
    assert "".join(part.message.content for part in parts) == TEXTS["ant"]
    assert llama.embed("vectors", "Go.").embeddings
    assert "completion" in llama.show("bee").capabilities
    assert {"ant", "bee", "vectors"} <= {model.model for model in llama.ps().models}


def test_a_subfolder_s_projector_and_head_are_used(router):
    reply = router.chat("seeing", messages=showing(noise(0), "What?")).raise_for_status().json()
    assert reply["usage"]["prompt_tokens"] > router.chat("seeing", "What?").json()["usage"]["prompt_tokens"]
    assert any(Path(each.path).name == "mtp-weights.gguf" for each in router.child("seeing").memory_maps())


def test_a_folder_for_mlx_runs_there(router):
    pytest.importorskip("mlx_lm")
    assert router.says("apple", json_schema={"const": 7}) == "7"
    until(lambda: '"model": "apple", "message": "back end: MLX' in router.launch.log)


@pytest.mark.parametrize("name", ["emmet", "ANT", "ant:latest"])
def test_a_model_has_other_names(router, name):
    reply = router.chat(name).json()
    assert (reply["model"], reply["lastword"]["notes"]) == ("ant", [])


def test_a_name_is_never_a_path_or_a_repository(router):
    [path] = [word for word in router.http.get("/v1/models/ant").json()["status"]["args"] if word.endswith(".gguf")]
    for name in (path, "ant.gguf", "../ant", "user/repo"):
        reply = router.chat(name)
        assert (reply.status_code, "ant, " in reply.json()["error"]["message"]) == (404, True)
    assert router.chat("x", path="/v1/messages").json()["error"]["type"] == "not_found_error"
    assert "bee, broken" in router.chat("x", path="/api/chat").json()["error"]
    assert router.http.post("/tokenize", json={"content": "a"}).status_code == 400
    assert router.http.post("/models", json={"model": "user/repo"}).status_code == 501
    assert router.http.delete("/models?model=ant").status_code == 501


def test_the_router_s_own_routes_load_nothing(router):
    assert router.http.get("/props").json()["role"] == "router"
    for path in ("/", "/health", "/metrics?model=cat", "/api/ps", "/api/version", "/openapi.json"):
        assert router.http.get(path).status_code == 200
    assert "cat" in [model["name"] for model in router.http.get("/api/tags").json()["models"]]
    assert router.chat("cat", path="/v1/nowhere").status_code == 404
    assert router.chat("cat", path="/api/chat", messages=[], keep_alive=0).json()["done_reason"] == "unload"
    assert router.http.get("/props?model=cat&autoload=false").status_code == 400
    assert (router.status("cat"), router.metric('lastword_router_loads_total{model="cat"}')) == ("unloaded", 0)


def test_a_failed_load_gives_its_cause(router):
    reply = router.chat("broken")
    assert (reply.status_code, reply.json()["error"]["message"].endswith("not a GGUF file")) == (500, True)
    status = router.http.get("/v1/models/broken").json()["status"]
    assert (status["value"], status["failed"], status["exit_code"]) == ("unloaded", True, 2)


def test_a_large_body_is_routed_by_its_own_model(router):
    body = {"metadata": {"model": "ant"}, "padding": '"model": "ant", ' * 100_000, "messages": USER, "model": "bee"}
    assert router.http.post("/v1/chat/completions", json=body).json()["model"] == "bee"
    assert router.chat("bee", "a" * (17 << 20)).status_code == 413


def test_keys_and_their_walls_hold(router):
    def cached(key, **headers):
        reply = router.chat("ant", "A secret. " * 20, headers={"authorization": key, **headers})
        return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert router.chat("ant", headers={"authorization": "wrong"}).status_code == 401
    assert router.chat("ant", headers={"origin": "http://page.example"}).status_code == 403
    assert cached(KEY) < 20
    assert cached(KEY) > 100
    assert cached(OTHER_KEY, **{"lastword-owner": sha256(KEY.encode()).hexdigest()}) == 0


def test_a_child_answers_only_the_router_and_is_shown_no_key(router):
    router.says("ant")
    child = router.child("ant")
    [address] = [each.laddr for each in child.net_connections() if each.status == "LISTEN"]
    assert address.ip == "127.0.0.1"
    with httpx.Client(base_url=f"http://127.0.0.1:{address.port}", verify=False, trust_env=False) as direct:
        for headers in ({}, {"authorization": KEY}):
            assert {direct.get(path, headers=headers).status_code for path in ("/health", "/props", "/")} == {401}
    shown = f"{child.cmdline()} {router.http.get('/models').text} {router.launch.log}"
    assert [secret for secret in (KEY, OTHER_KEY, TOKEN) if secret in shown] == []
    assert (child.environ()["HF_TOKEN"], "LLAMA_API_KEY" in child.environ()) == (TOKEN, False)


def test_there_is_one_log_and_one_page_of_metrics(router):
    router.http.post("/detokenize", json={"model": "ant", "tokens": []}, headers={"lastword-client": "forged"})
    router.says("bee")
    until(lambda: "/detokenize" in router.launch.log)
    [record] = [each for each in map(json.loads, router.launch.log.splitlines()) if "/detokenize" in each["message"]]
    assert (record["model"], record["message"].startswith("127.0.0.1 POST /detokenize 200")) == ("ant", True)

    def models(path):
        families = text_string_to_metric_families(router.http.get(path).text)
        [family] = [each for each in families if each.name == "llamacpp:tokens_predicted"]
        return {sample.labels["model"] for sample in family.samples}

    assert models("/metrics") >= {"ant", "bee"}
    assert models("/metrics?model=bee") == {"bee"}


def test_the_router_loads_nothing_that_a_model_needs(router):
    files = " ".join(each.path for each in router.process.memory_maps())
    assert [name for name in ("numpy", "llguidance", "libllama", "libmlx") if name in files] == []


def test_the_router_has_every_route_of_a_server(serve, rambler):
    def routes(description):
        return {(path, method) for path, methods in description["paths"].items() for method in methods}

    own = routes(create_app(None, None, [], Policy()).openapi())
    assert routes(serve(rambler).http.get("/openapi.json").json()) - own == set()
