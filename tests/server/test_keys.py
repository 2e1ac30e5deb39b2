"""Nothing that one API key receives depends on what another key's texts say."""

import random

import pytest
from support.ggufs import random_model
from support.projectors import noise, random_projector, showing
from support.servers import closed, eager, serving

from lastword.scheduler.settings import Projection

KEYS = {"api_keys": ["ann", "bob"]}
SCHEMA = closed(pin={"type": "string", "pattern": "^[a-z]{12}$"}, code={"enum": ["x", "y"]})


def as_key(server, key):
    server.client.api_key = key
    server.http.headers["authorization"] = f"Bearer {key}"
    return server


def text(pick):
    return "".join(pick.choices("abcdefghij", k=80))


def received_by_bob(model, seed, ann_has_bobs_texts):
    pick, other = random.Random(seed), random.Random(-seed)
    received = []
    with serving(model, app_options=KEYS, slots=16) as server:
        eager(server)
        for _ in range(6):
            bobs, fields = text(pick), {"max_tokens": 40, "json_schema": pick.choice([SCHEMA, None])}
            anns = bobs if ann_has_bobs_texts else text(other)
            for key in [*pick.choices(["ann", "bob"], k=2), "ann", "bob"]:
                reply = as_key(server, key).plain(anns if key == "ann" else bobs, **fields)
                drafts = reply.timings.get("draft_n"), reply.timings.get("draft_n_accepted")
                received += [(reply, reply.cached, drafts)] * (key == "bob")
    return received


@pytest.mark.parametrize("architecture", ["llama", "qwen35", "gemma3"])
@pytest.mark.parametrize("seed", [1, 2])
def test_a_client_receives_the_same_whatever_another_key_has_sent(architecture, seed, tmp_path):
    model = random_model(tmp_path, architecture)
    received = received_by_bob(model, seed, ann_has_bobs_texts=True)
    assert received == received_by_bob(model, seed, ann_has_bobs_texts=False)
    assert any(cached > 60 for _, cached, _ in received)


def test_a_request_without_cache_prompt_leaves_nothing_behind(rambler, serve):
    server, prompt = serve(rambler), text(random.Random(0))
    server.plain(prompt, max_tokens=2, cache_prompt=False)
    assert [server.plain(prompt, max_tokens=2).cached > 0 for _ in range(2)] == [False, True]


def test_an_image_is_encoded_once_for_each_key(tmp_path, serve):
    model = random_model(tmp_path, "gemma3")
    server = serve(model, app_options=KEYS, projection=Projection(random_projector(tmp_path, "gemma3")))
    vision, encoded = server.service.engine.facts.vision, []
    for number, (key, cached) in enumerate([("ann", False), ("ann", True), ("ann", True), ("bob", True)]):
        as_key(server, key).plain(showing(f"Question {number}", noise(0)), max_tokens=1, cache_prompt=cached)
        encoded.append(vision.num_encoded)
    assert encoded == [1, 2, 2, 3]


def test_an_item_can_be_recalled_only_with_its_key(rambler, serve):
    server = serve(rambler, app_options=KEYS)
    first = as_key(server, "ann").client.responses.create(model="m", input="Hi.", max_output_tokens=16)
    history = [{"type": "item_reference", "id": first.output[0].id}, {"role": "user", "content": "More."}]

    def size(key):
        return as_key(server, key).http.post("/v1/responses/input_tokens", json={"input": history}).json()

    assert size("ann")["input_tokens"] > size("bob")["input_tokens"]


def test_a_response_can_be_continued_only_with_its_key(rambler, serve):
    server = serve(rambler, app_options=KEYS)
    first = as_key(server, "ann").client.responses.create(model="m", input="Hi.", max_output_tokens=2)

    def go_on(key, id):
        body = {"input": "More.", "previous_response_id": id, "max_output_tokens": 2}
        response = as_key(server, key).http.post("/v1/responses", json=body)
        return response.status_code, response.text.replace(id, "")

    assert go_on("ann", first.id)[0] == 200
    assert go_on("bob", first.id) == go_on("bob", "resp_0")
    assert go_on("bob", first.id)[0] == 400


def test_slots_show_only_that_another_key_is_busy(rambler, serve):
    server = serve(rambler, app_options=KEYS)
    with as_key(server, "ann").create(stream=True, max_tokens=4000) as stream:
        next(iter(stream)), next(iter(stream))
        seen = [as_key(server, key).http.get("/slots").json() for key in ("ann", "bob")]
    [own], [foreign] = ([slot for slot in slots if slot["is_processing"]] for slots in seen)
    assert "n_prompt_tokens" in own
    assert foreign.keys() == {"id", "n_ctx", "is_processing"}
