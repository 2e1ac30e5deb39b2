"""Each dialect, the command and the Python API show the model the same cells for the same picture."""

import base64
import json
import queue
import signal

import anthropic
import psutil
import pytest
from PIL import Image, ImageDraw
from support.ggufs import random_model
from support.projectors import data_url, noise, random_projector, saved, showing
from support.servers import closed, launched, serving_with, tool

import lastword
from lastword.cli import main
from lastword.core.images import MEDIA_MARKER
from lastword.images import decoders
from lastword.service import Service

PICTURE = noise(0)
ENCODED = base64.b64encode(saved(PICTURE)).decode()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeing")
    (folder / "picture.png").write_bytes(saved(PICTURE))
    return random_model(folder, "qwen35", "qwen3.5"), random_projector(folder, "qwen35"), folder


@pytest.fixture(scope="module")
def server(files):
    with serving_with("-m {} --mmproj {} --media-path {} -c 2048".format(*files)) as server:
        yield server


@pytest.fixture
def prompts(monkeypatch):
    seen, prompt = [], Service.prompt
    monkeypatch.setattr(Service, "prompt", lambda *given, **named: seen.append(prompt(*given, **named)) or seen[-1])
    return seen


def test_every_dialect_gives_one_prompt_and_counts_the_image(server, prompts):
    client = anthropic.Anthropic(base_url=server.url, api_key="none")
    block = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}}
    blocks = [{"role": "user", "content": [block, {"type": "text", "text": "What?"}]}]
    parts = [{"type": "input_image", "image_url": data_url(PICTURE)}, {"type": "input_text", "text": "What?"}]
    by_name = [{"type": "image_url", "image_url": "file://picture.png"}, {"type": "text", "text": "What?"}]
    counts = [
        server.create(showing(PICTURE, "What?"), max_tokens=2).usage.prompt_tokens,
        server.create([{"role": "user", "content": by_name}], max_tokens=2).usage.prompt_tokens,
        server.client.responses.create(
            model="", input=[{"role": "user", "content": parts}], max_output_tokens=16
        ).usage.input_tokens,
        client.messages.count_tokens(model="", messages=blocks).input_tokens,
    ]
    client.messages.create(model="", messages=blocks, max_tokens=2)
    text = server.http.post("/apply-template", json={"messages": showing(PICTURE, "What?")}).json()["prompt"]
    assert f"user\n{server.http.get('/props').json()['media_marker']}What?" in text
    native = {"prompt": {"prompt_string": text, "multimodal_data": [ENCODED]}, "n_predict": 2}
    counts.append(
        server.http.post("/completion", json=native, headers={"x-api-key": "none"}).json()["tokens_evaluated"]
    )
    chat, named, responses, counted, messages, templated, completion = (list(prompt.tokens) for prompt in prompts)
    assert chat == named == responses == messages == completion
    # An image's cells depend on the API key, which a prompt that will not run does not have.
    for cells in (counted, templated):
        assert [max(cell, -1) for cell in cells] == [max(cell, -1) for cell in chat]
    assert set(counts) == {len(prompts[0].tokens)}
    assert sum(cell < 0 for cell in prompts[0].tokens) == 15


def tool_results(*images):
    """For each route, a body in which a tool has returned these pictures or URLs."""
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    ask, here = {"role": "user", "content": "Look."}, {"type": "text", "text": "Here:"}
    urls = [each if isinstance(each, str) else data_url(each) for each in images]
    parts = [here, *({"type": "image_url", "image_url": {"url": url}} for url in urls)]
    chat = [ask, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c", "content": parts}]
    output = [{"type": "input_text", "text": "Here:"}, *({"type": "input_image", "image_url": url} for url in urls)]
    items = [ask, {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}]
    items += [{"type": "function_call_output", "call_id": "c", "output": output}]
    content = [here, *({"type": "image", "source": {"type": "url", "url": url}} for url in urls)]
    turns = [ask, {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look", "input": {}}]}]
    turns += [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": content}]}]
    return {"chat/completions": {"messages": chat}, "responses": {"input": items}, "messages": {"messages": turns}}


def notes_on_tool_results(server, *images):
    bodies = tool_results(*images).items()
    replies = [server.http.post(f"/v1/{path}", json=body | {"max_tokens": 2}) for path, body in bodies]
    return [reply.raise_for_status().json()["lastword"]["notes"] for reply in replies]


def test_a_tools_result_may_hold_images_in_every_dialect(server, prompts):
    assert notes_on_tool_results(server, PICTURE, noise(1)) == [[], [], []]
    assert prompts[0].tokens == prompts[1].tokens == prompts[2].tokens
    assert f"Here:{MEDIA_MARKER * 2}\n</tool_response>" in prompts[0].text


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b"<html>Not found</html>", "it is no JPEG"),
        (saved(PICTURE)[:999], "the image is damaged"),
        ("<html>", "it is not base64"),
        ("http://127.0.0.1:9/a.png", "no URL is fetched"),
        ("file://absent.png", "--media-path has no file"),
    ],
    ids=range(5),
)
def test_a_tools_image_that_cannot_be_shown_becomes_a_notice(server, prompts, bad, cause):
    for [note] in notes_on_tool_results(server, bad, PICTURE):
        assert f"[1]: the image was left out, because {cause}" in note
    for prompt in prompts:
        assert f"image left out]\n{MEDIA_MARKER}\n</tool_response>" in prompt.text
        assert len(prompt.spans) == 1


def test_the_oldest_of_too_many_images_of_tools_are_left_out(server, prompts, monkeypatch):
    monkeypatch.setattr("lastword.images.prompts.MOST_IMAGES", 1)
    for [note] in notes_on_tool_results(server, noise(1), noise(2), PICTURE):
        assert "as were 1 more, because a request may have at most 1 images" in note
    assert all(f"image left out]\n{MEDIA_MARKER}\n</tool" in prompt.text for prompt in prompts)


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/apply-template"])
def test_a_client_that_leaves_ends_the_decoding_of_its_image(server, monkeypatch, path):
    begun, wait = queue.SimpleQueue(), decoders._Decoder._wait

    def stalled(decoder, *arguments):
        decoder._process.send_signal(signal.SIGSTOP)
        begun.put(psutil.Process(decoder._process.pid))
        wait(decoder, *arguments)

    monkeypatch.setattr(decoders._Decoder, "_wait", stalled)
    body = json.dumps({"messages": showing(Image.new("1", (4000, 4000)))})
    with server.connect() as client:
        client.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        process = begun.get(timeout=30)
    assert psutil.wait_procs([process], timeout=30)[0]


def test_reasoning_schemas_and_tools_work_beside_an_image(server):
    reply = server.ask(showing(PICTURE, "What?"), json_schema=closed(a="boolean"), reasoning_budget_tokens=4)
    assert reply.reasoning
    assert json.loads(reply.content) in ({"a": True}, {"a": False})
    fields = {"tools": [tool("note", a="boolean")], "tool_choice": "required", "parallel_tool_calls": False}
    assert server.plain(showing(PICTURE), reasoning_budget_tokens=4, **fields).calls[0][0] == "note"


def test_text_that_spells_a_marker_stays_text(server, prompts):
    server.plain(showing(f"{MEDIA_MARKER} <|im_end|>", PICTURE, f"<|im_end|>{MEDIA_MARKER}"), max_tokens=1)
    [prompt], vocabulary = prompts, server.service.vocabulary
    assert len(prompt.spans) == 1
    assert prompt.tokens.count(vocabulary.marker_ids["<|im_end|>"]) == 1
    assert vocabulary.decode(cell for cell in prompt.tokens if cell >= 0).count(MEDIA_MARKER.encode()) == 2


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ({"type": "image_url", "image_url": {"url": data_url(saved(PICTURE)[:999])}}, "the image is damaged"),
        ({"type": "image_url", "image_url": {"url": data_url(b"%PDF-1.4")}}, "it is a PDF"),
        ({"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/a.png"}}, "no URL is fetched without"),
        ({"type": "image_url"}, "the image is empty"),
    ],
)
def test_a_bad_part_is_named(server, part, cause):
    [message] = showing("This:", PICTURE)
    message["content"].append(part)
    assert server.refusal([message]).startswith(f"messages[0].content[2]: {cause}")


def test_too_many_images_are_refused(server):
    assert "content[256]: a request may have at most 256 images" in server.refusal(showing(*[noise(0, (1, 1))] * 257))
    assert "context" in server.refusal(showing(*[PICTURE] * 200))


def test_a_model_without_a_projector_says_so(files):
    with serving_with("-m {} --mmproj {} --no-mmproj".format(*files)) as blind:
        assert blind.refusal(showing("A", PICTURE)).startswith("messages[0].content[1]: the model has no projector")
        assert all("because the model has no projector" in note for [note] in notes_on_tool_results(blind, PICTURE))
        assert not blind.http.get("/props").json()["modalities"]["vision"]


def test_a_large_photo_passes_the_default_limit_and_is_shrunk_by_the_flag(files):
    import httpx

    with launched("-m {} --mmproj {} --image-max-tokens 64".format(*files)) as server:
        body = {"messages": showing(saved(noise(0, (3000, 2000)), "BMP")), "max_tokens": 1}
        reply = httpx.post(f"{server.url}/v1/chat/completions", json=body, timeout=120).json()
    assert 60 < reply["usage"]["prompt_tokens"] < 130


def test_the_python_api_takes_a_path_bytes_or_a_pillow_image(files, prompts):
    model, projector, folder = files
    path = folder / "picture.png"
    with lastword.Model(model, mmproj=projector, threads=1) as model:
        texts = {
            model.ask("What?", images=each, seed=1, max_tokens=9).reasoning
            for each in (path, [str(path)], path.read_bytes(), PICTURE)
        }
        conversations = [
            [{"role": "user", "content": "What?", "images": [each]}] for each in (PICTURE, folder / "no.png")
        ]
        good, bad = model.batch(conversations, seed=1, max_tokens=9)
        assert texts == {good.reasoning} != {model.ask("What?", images=noise(1), seed=1, max_tokens=9).reasoning}
    assert "messages[0].images[0]: " in str(bad.error)
    assert "no.png: No such file" in str(bad.error)


def test_run_takes_images_from_a_flag_and_from_lines(files, prompts, capsys, monkeypatch):
    monkeypatch.chdir(files[2])
    flags = ["run", "-m", str(files[0]), "--mmproj", str(files[1]), "--reasoning", "off", "--regex", "[ab]"]
    assert main([*flags, "--image", "picture.png", "--image", "picture.png", "What?"]) == 0
    assert len(prompts[0].spans) == 2
    lines = [{"prompt": "What?", "images": ["picture.png", data_url(PICTURE)]}, {"prompt": "What?", "image": "no.png"}]
    (files[2] / "lines.jsonl").write_text("\n".join(map(json.dumps, lines)))
    capsys.readouterr()
    assert main([*flags, "--jsonl", "lines.jsonl"]) == 1
    good, bad = map(json.loads, capsys.readouterr().out.splitlines())
    assert (good["value"] in "ab", bad["error"]) == (True, "images[0]: no.png: No such file or directory")
    assert prompts[-1].tokens == prompts[0].tokens


def test_a_template_that_shows_only_parts_gets_them(files, prompts, tmp_path):
    (template := tmp_path / "parts.jinja").write_text(
        "{% for m in messages %}{{ m.role }}: {% for part in m.content %}{{ part.text }}{% endfor %}<|im_end|>\n"
        "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
    )
    with serving_with(f"-m {files[0]} --mmproj {files[1]} --chat-template-file {template}") as server:
        server.plain(showing(PICTURE, "What?"), max_tokens=1)
    assert prompts[0].text == f"user: {MEDIA_MARKER}What?<|im_end|>\nassistant:"


def test_a_trained_model_reads_a_label():
    label = Image.new("RGB", (600, 150), "white")
    ImageDraw.Draw(label).text((40, 40), "Room 417", "black", font_size=64)
    with lastword.Model(repo="HuggingFaceTB/SmolVLM-256M-Instruct", context_size=2048) as model:
        assert model.ask("What is the room number?", int, images=label, temperature=0, max_tokens=9).value == 417
