"""With images in the prompt, every row of logits equals that of libmtmd's own helper on a cold context."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from llama_cpp import mtmd_cpp as mtmd
from support.ggufs import random_model
from support.heads import random_pair
from support.projectors import noise, random_projector, showing
from support.servers import eager
from support.traffic import DISTINCT, EXACT, ROUNDING

from lastword.core.errors import SetupError
from lastword.decoding.decoder import Decoder
from lastword.engines.llama.backend import LlamaBackend
from lastword.engines.llama.model import LoadedModel
from lastword.memory.backend import Run
from lastword.scheduler.settings import Projection, Settings

PICTURES = [noise(0), noise(1), noise(2, (300, 330))]


@pytest.fixture
def rows(monkeypatch):
    """Each row that a decoder is shown, with its pictures and the tokens around them."""
    seen, choose = [], Decoder.choose

    def watched(decoder, row):
        seen.append((decoder.task.request, decoder.task.spans, list(decoder.transcript.tokens), row.copy()))
        return choose(decoder, row)

    monkeypatch.setattr(Decoder, "choose", watched)
    return seen


def assert_rows_are_the_helpers(path, projector, rows):
    from lastword.images.decoders import picture_of
    from lastword.images.sources import read

    with closing(LoadedModel(path)) as model, closing(LlamaBackend(model, Settings(**EXACT))) as cold:
        params = mtmd.mtmd_context_params_default()
        params.n_threads, params.flash_attn_type, params.warmup = 1, 0, False
        context = mtmd.mtmd_init_from_file(bytes(projector), model.handle, params)

        def show(image, position):
            pixels, chunks = picture_of(read(image.source, None)).decode(), mtmd.mtmd_input_chunks_init()
            rgb = pixels.tobytes()
            bitmap = mtmd.mtmd_bitmap_init(*pixels.size, ctypes.cast(rgb, ctypes.POINTER(ctypes.c_uint8)))
            text = mtmd.mtmd_input_text(marker := mtmd.mtmd_default_marker(), len(marker), False, True)
            assert not mtmd.mtmd_tokenize(context, chunks, ctypes.byref(text), (ctypes.c_void_p * 1)(bitmap), 1)
            every = (mtmd.mtmd_input_chunks_get(chunks, index) for index in range(mtmd.mtmd_input_chunks_size(chunks)))
            [chunk] = filter(mtmd.mtmd_input_chunk_get_type, every)
            after = ctypes.c_int32()
            assert not mtmd.mtmd_helper_eval_chunk_single(
                context, cold.handle, chunk, position, 0, 512, False, ctypes.byref(after)
            )
            mtmd.mtmd_input_chunks_free(chunks)
            mtmd.mtmd_bitmap_free(bitmap)
            return after.value

        def feed(tokens, position):
            assert cold.launch([Run(0, position, tokens, [len(tokens) - 1])])
            return position + len(tokens)

        for request, spans, cells, logits in rows:
            cold.clear(0)
            position = index = 0
            for image, span in zip(request.images, spans, strict=True):
                position, index = show(image, feed(cells[index : span.start], position)), span.end
            feed(cells[index:], position)
            np.testing.assert_allclose(logits, cold.collect().logits[0], atol=ROUNDING)
        mtmd.mtmd_free(context)


def seeing(serve, folder, architecture, model=None, cache_mib=256, **settings):
    model, projector = model or random_model(folder, architecture), random_projector(folder, architecture)
    server = eager(serve(model, projection=Projection(projector, cache_mib=cache_mib), **EXACT, **settings))
    return server, lambda rows: assert_rows_are_the_helpers(model, projector, rows)


def num_encoded(server):
    return server.service.engine.facts.vision.num_encoded


@pytest.mark.parametrize("architecture", ["qwen35", "gemma3"])
def test_alone_and_after_reuse(serve, tmp_path, rows, architecture):
    server, check = seeing(serve, tmp_path, architecture, micro_batch_size=32, slots=1)
    first = server.plain(showing("See ", PICTURES[0], "One?"), max_tokens=4)
    again = server.plain(showing("See ", PICTURES[0], "Two?"), max_tokens=4)
    [span] = rows[0][1]
    assert (span.size, span.positions) == ((15, 5) if architecture == "qwen35" else (16, 16))
    assert (first.cached, num_encoded(server)) == (0, 1)
    assert again.cached >= span.end
    assert server.plain(showing("See ", PICTURES[1], "Two?"), max_tokens=4).cached <= span.start
    server.plain(showing(PICTURES[2], PICTURES[0], "Both?", PICTURES[2]), max_tokens=4)
    assert num_encoded(server) == 3
    check(rows)


@pytest.mark.parametrize("architecture", ["qwen35", "gemma3"])
def test_in_a_crowd_with_drafts_retries_and_preemption(serve, tmp_path, rows, architecture):
    server, check = seeing(serve, tmp_path, architecture, context_size=256, micro_batch_size=32, cache_mib=0)
    fields = [{"json_schema": DISTINCT.schema}, {"regex": "[ab]{60}", "n": 2}, {"regex": "[ab]{60}"}]

    def ask(number):
        pictures = [PICTURES[number % 3]] if number % 4 else []
        return server.plain(
            showing("Go ", *pictures, " on."), max_tokens=60, seed=number, temperature=9, **fields[number % 3]
        )

    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(ask, range(12)))
    assert server.service.engine.preemptions > 0
    assert sum(reply.timings["draft_n_accepted"] for reply in replies) > 0
    check(rows[::7])


@pytest.mark.parametrize("kind", ["mtp", "dflash2", "simple"])
def test_a_draft_follows_the_model_through_an_image(serve, tmp_path, rows, caplog, kind):
    pair = random_pair(tmp_path, "dflash" if kind == "simple" else kind)
    draft = {"draft_model": random_model(tmp_path, "llama", "qwen3.5")} if kind == "simple" else pair.settings
    server, check = seeing(serve, tmp_path, "qwen35", pair.model, lookup_drafts=False, longest_draft=3, **draft)
    for question in ("One?", "Two?"):
        reply = server.plain(showing(PICTURES[2], question), regex="[ab]{20}", reasoning_effort="none")
        assert reply.timings["draft_n_accepted"] > 0
    assert "a drafter failed" not in caplog.text
    check(rows[::3])


def test_others_are_answered_while_an_image_is_encoded_and_its_failure_is_its_own(serve, tmp_path, monkeypatch):
    server, _ = seeing(serve, tmp_path, "qwen35")
    began, go_on = threading.Event(), threading.Event()

    def stuck(*_):
        began.set()
        assert go_on.wait(60)
        return 1

    monkeypatch.setattr(mtmd, "mtmd_encode_chunk", stuck)
    with ThreadPoolExecutor(1) as pool:
        refusal = pool.submit(server.refusal, showing(PICTURES[0]), 500)
        assert began.wait(60)
        assert server.plain(max_tokens=20).tokens == 20
        go_on.set()
        assert "could not be encoded" in refusal.result()
    monkeypatch.undo()
    assert server.plain(showing(PICTURES[0]), max_tokens=3).tokens == 3


def test_the_cache_of_encoded_images_is_bounded(serve, tmp_path):
    server, _ = seeing(serve, tmp_path, "qwen35", cache_mib=1)
    for seed in range(12):
        server.plain(showing(noise(seed, (640, 640))), max_tokens=1)
    vision = server.service.engine.facts.vision
    assert 0 < vision._encoded.currsize <= 1 << 20 < 12 * 400 * 64 * 4
    assert len(vision._scaled) < 6


@pytest.mark.parametrize("architecture", ["qwen35", "gemma3"])
def test_no_shape_of_image_is_refused(serve, tmp_path, architecture):
    server, _ = seeing(serve, tmp_path, architecture)
    for size in ((1, 1), (1, 3000), (4000, 2), (33, 31)):
        assert server.plain(showing(noise(0, size)), max_tokens=1).tokens == 1


@pytest.mark.parametrize(
    ("limits", "settings", "largest"),
    [
        ({}, {}, 512),
        ({}, {"batch_size": 48}, 48),
        ({"most_tokens": 30}, {}, 30),
        ({"most_tokens": 200}, {"micro_batch_size": 64}, 200),
        ({"least_tokens": 150}, {"micro_batch_size": 64}, 150),
    ],
)
def test_an_image_that_must_fit_one_pass_is_scaled_to_fit(serve, tmp_path, rows, limits, settings, largest):
    projection = Projection(random_projector(tmp_path, "gemma4"), **limits)
    server = serve(random_model(tmp_path, "gemma4"), projection=projection, **settings)
    for size in ((1600, 1200), (33, 31), (1, 3000)):
        assert server.plain(showing(noise(0, size)), max_tokens=1).tokens == 1
    [photo], _, _ = (spans for _, spans, _, _ in rows)
    assert 0.8 * largest <= photo.size <= largest


def test_a_limit_for_images_that_no_pass_can_hold_is_refused_at_the_start(serve, tmp_path):
    projection = Projection(random_projector(tmp_path, "gemma4"), most_tokens=3000)
    with pytest.raises(SetupError, match=r"--image-max-tokens 3000: .* needs -b 3000"):
        serve(random_model(tmp_path, "gemma4"), projection=projection)


def test_an_image_that_must_fit_one_pass_and_does_not_is_refused(serve, tmp_path):
    server, _ = seeing(serve, tmp_path, "gemma3", micro_batch_size=8)
    assert "messages[0].content[0]: its 16 tokens must fit one pass; raise -ub" in server.refusal(showing(PICTURES[0]))


def test_another_models_projector_is_refused_unless_nobody_named_it(serve, tmp_path, caplog):
    model, projector = random_model(tmp_path, "qwen35"), random_projector(tmp_path, "qwen35", text_width=32)
    for path in (projector, model):
        with pytest.raises(SetupError, match="it is no projector for this model"):
            serve(model, projection=Projection(path))
    assert serve(model, projection=Projection(projector, was_found=True)).plain(max_tokens=1).tokens == 1
    assert "only text is served" in caplog.text
