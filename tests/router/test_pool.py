"""Loading, unloading and dying, with real processes."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import openai
import psutil
import pytest
from engines.llama.test_placement import free_mebibytes, rpc  # noqa: F401
from router.routers import TEXTS, has_ended, routing, three_models, until

from scripts.router import CHAT, load, request

SLOW = "--spec-type none"
ENDLESS = {"grammar": "root ::= [a-z]+", "ignore_eos": True}
"""With these flags and fields, a reply takes seconds."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return three_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def router(folder):
    with routing(f"--models-dir {folder} --models-max 1 {SLOW}", folder) as router:
        yield router


@contextmanager
def streaming(router, model, path=CHAT):
    """A stream that has begun, and whose child is paused, so that it cannot end before the block does."""
    body = request(model, input="Go.", stream=True, options=ENDLESS, **ENDLESS)
    with router.http.stream("POST", path, json=body) as reply:
        (child := router.child(model)).suspend()
        try:
            yield reply.raise_for_status(), child
        finally:
            with suppress(psutil.NoSuchProcess):
                child.resume()


def test_many_clients_get_the_right_model_while_a_child_is_killed(folder):
    with routing(f"--models-dir {folder} --models-max 2", folder) as router:
        outcomes = load(router.http, router.process, TEXTS, requests=36, clients=16)
        assert outcomes.pop("killed")
        assert outcomes.pop("most children") <= 2
        assert set(outcomes) <= {"right", "clear error"}
        children = router.process.children()
        router.process.terminate()
        until(lambda: has_ended(router.process))
        assert all(map(has_ended, children))


def test_a_busy_model_is_drained_for_a_request_that_needs_its_place(router):
    with ThreadPoolExecutor() as threads:
        with streaming(router, "ant") as (_, first):
            with pytest.raises(httpx.ReadTimeout):
                router.http.post(CHAT, json=request("cat"), timeout=0.3)
            until(lambda: router.status("cat") == "unloaded")
            other = threads.submit(router.says, "bee")
            until(lambda: router.status("bee") == "loading")
            later = threads.submit(router.says, "ant")
            with pytest.raises(TimeoutError):
                later.result(0.3)
            assert router.process.children() == [first]
        assert (other.result(), later.result()) == (TEXTS["bee"], TEXTS["ant"])
    assert has_ended(first)
    assert router.metric('lastword_router_loads_total{model="cat"}') == 0


def test_a_child_that_dies_ends_its_streams_with_an_error(router):
    with streaming(router, "ant", "/v1/responses") as (reply, child):
        child.kill()
        *_, last = (json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: "))
    assert (last["type"], last["error"]["code"], "signal 9" in last["message"]) == ("error", 502, True)
    client = openai.OpenAI(base_url=f"{router.launch.url}/v1", api_key="none", max_retries=0)
    chunks = client.chat.completions.create(**request("ant", stream=True), extra_body=ENDLESS)
    router.child("ant").kill()
    with pytest.raises(openai.APIError, match="ant stopped before it had answered"):
        list(chunks)
    with streaming(router, "ant", "/api/chat") as (reply, child):
        child.kill()
        assert "ant stopped" in json.loads(reply.read().splitlines()[-1])["error"]


def test_unloading_waits_for_the_requests_in_flight(router):
    with ThreadPoolExecutor() as threads:
        with streaming(router, "ant"):
            unloading = threads.submit(router.http.post, "/models/unload", json={"model": "ant"})
            with pytest.raises(TimeoutError):
                unloading.result(0.3)
            assert router.status("ant") == "loaded"
        assert unloading.result().json() == {"success": True}
    assert (router.status("ant"), router.process.children()) == ("unloaded", [])
    assert router.http.post("/models/unload", json={"model": "ant"}).status_code == 400


def test_keep_alive_sets_how_long_a_model_stays(router):
    def keep(time):
        assert router.http.post("/api/generate", json={"model": "bee", "keep_alive": time}).json()["done"]

    keep("1h")
    assert [model["name"] for model in router.http.get("/api/ps").json()["models"]] == ["bee"]
    keep("10ms")
    until(lambda: router.http.get("/api/ps").json()["models"] == [])
    reply = router.chat("bee", path="/api/chat", keep_alive=0, stream=False, options={"temperature": 0})
    assert (reply.json()["message"]["content"], "keep_alive" in reply.text) == (TEXTS["bee"], False)
    until(lambda: router.status("bee") == "unloaded")


def test_the_list_can_be_read_again(router, folder):
    (folder / "dog.gguf").symlink_to(folder / "cat.gguf")
    assert "dog" in [model["id"] for model in router.http.get("/models?reload=1").json()["data"]]
    (folder / "dog.gguf").unlink()
    router.http.get("/models?reload=1")
    assert router.chat("dog").status_code == 404


def test_a_sleeper_wakes_without_autoload_and_no_child_outlives_the_router(folder):
    with routing(f"--models-dir {folder} --no-models-autoload --sleep-idle-seconds 1 {SLOW}", folder) as router:
        assert "is not loaded" in router.chat("ant").json()["error"]["message"]
        assert router.http.post("/models/load", json={"model": "ant"}).json() == {"success": True}
        until(lambda: router.http.get("/metrics") and router.http.get("/props?model=ant").json()["is_sleeping"])
        until(lambda: not router.process.children())
        assert router.status("ant") == "sleeping"
        with streaming(router, "ant") as (_, serving):
            serving.resume()
            router.http.post("/models/load", json={"model": "bee"})
            loading = until(lambda: router.child("bee"))
            router.process.kill()
            until(lambda: has_ended(serving) and has_ended(loading))


def test_one_model_that_sleeps_answers_to_any_name_and_drains_on_an_interrupt(folder):
    with routing(f"-m {folder / 'cat.gguf'} --sleep-idle-seconds 600 {SLOW}", folder) as router:
        assert router.says("gpt-4") == TEXTS["cat"]
        assert router.http.get("/props").json()["model_alias"] == "cat.gguf"
        with router.http.stream("POST", CHAT, json=request("", max_tokens=900, stream=True, **ENDLESS)) as reply:
            router.process.send_signal(signal.SIGINT)
            assert reply.read().endswith(b"data: [DONE]\n\n")
        until(lambda: has_ended(router.process))


def test_a_child_whose_engine_has_stopped_is_replaced(folder, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, os, signal\n"
        "def stop(*_):\n"
        "    import gc\n"
        "    gc.unfreeze()\n"
        "    [engine] = [each for each in gc.get_objects() if type(each).__name__ == 'LlamaEngine']\n"
        "    engine.failure = 'the device is lost'\n"
        "signal.signal(signal.SIGUSR1, stop)\n"
    )
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    with routing(f"--models-dir {folder}", folder, PYTHONPATH=path) as router:
        router.says("ant")
        (child := router.child("ant")).send_signal(signal.SIGUSR1)
        until(lambda: has_ended(child))
        assert router.says("ant") == TEXTS["ant"]


def test_a_model_is_unloaded_where_the_next_would_not_leave_the_margin(rpc, folder, tmp_path):  # noqa: F811
    """The RPC server takes one client, so only one of the models is there."""
    on_gpu = f"rpc = {rpc}\ndevice = RPC0\nfit-target = 0\n"
    (preset := tmp_path / "models.ini").write_text(
        f"[a]\nm = {folder}/ant.gguf\n{on_gpu}[b]\nm = {folder}/bee.gguf\n{on_gpu}[c]\nm = {folder}/cat.gguf\n"
    )
    with routing(f"--models-preset {preset} --models-memory-margin {free_mebibytes(rpc)} -c 512", folder) as router:

        def memory(name):
            return router.http.get(f"/v1/models/{name}").json()["memory"]

        until(lambda: memory("c")["status"] == "measured")
        assert (router.says("c"), router.says("a")) == (TEXTS["cat"], TEXTS["ant"])
        least, effective = (memory("a")[kind]["devices"][0] for kind in ("min", "effective"))
        assert (least["name"], least["used"]) == ("RPC0", effective["used"])
        assert router.says("b") == TEXTS["bee"]
        assert [router.status(name) for name in "abc"] == ["unloaded", "loaded", "loaded"]
