"""With images in the prompt, every row of logits equals that of mlx-vlm's own model, run once over the whole."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.mlx_models import SEEING, edit_config, random_head, random_seeing_folder
from support.projectors import noise, showing
from support.servers import eager
from support.traffic import DISTINCT

from lastword.decoding.decoder import Decoder
from lastword.images.decoders import picture_of
from lastword.images.sources import read
from lastword.scheduler.settings import Projection

mx = pytest.importorskip("mlx.core")
vlm = pytest.importorskip("mlx_vlm.utils")
PICTURES = [noise(0), noise(1), noise(2, (200, 230))]


@pytest.fixture
def rows(monkeypatch):
    """Each row that a decoder is shown, with its request and cells."""
    seen, choose = [], Decoder.choose

    def watched(decoder, row):
        seen.append((decoder.task.request, list(decoder.transcript.tokens), row.copy()))
        return choose(decoder, row)

    monkeypatch.setattr(Decoder, "choose", watched)
    return seen


def assert_rows_are_mlx_vlms(folder, rows):
    from lastword.engines.mlx.projector import FAMILIES

    processor = vlm.load_processor(folder, add_detokenizer=False, trust_remote_code=False)
    for request, cells, logits in rows:
        model = vlm.load_model(folder)  # It remembers the positions of its last prompt.
        image_token = getattr(model.config, "image_token_index", None) or model.config.image_token_id
        ids, inputs = mx.array([[image_token if cell < 0 else cell for cell in cells]]), {"pixel_values": None}
        if pictures := [picture_of(read(image.source, None)).decode() for image in request.images]:
            text = FAMILIES[model.config.model_type].placeholder * len(pictures)
            made = processor(images=pictures, text=[text], add_special_tokens=False)
            assert (made["input_ids"] == image_token).sum() == (ids == image_token).sum()
            inputs = {name: value for name, value in made.items() if name not in ("input_ids", "attention_mask")}
            inputs["mm_token_type_ids"] = (ids == image_token).astype(mx.int32)
        np.testing.assert_allclose(logits, np.asarray(model(ids, **inputs).logits[0, -1]), atol=0.003)


def num_encoded(server):
    return server.service.engine.facts.vision.num_encoded


@pytest.mark.parametrize("name", SEEING)
def test_alone_and_after_reuse(serve, tmp_path, rows, name):
    folder = random_seeing_folder(tmp_path, name)
    server = serve(folder, micro_batch_size=32, slots=1)
    first = server.plain(showing("See ", PICTURES[0], "One?"), max_tokens=3)
    tiles, image_end = num_encoded(server), max(index for index, cell in enumerate(rows[0][1]) if cell < 0)
    again = server.plain(showing("See ", PICTURES[0], "Two?"), max_tokens=3)
    assert first.cached == 0 < tiles == num_encoded(server)
    assert again.cached > image_end > server.plain(showing("See ", PICTURES[1], "Two?"), max_tokens=3).cached
    server.plain(showing(PICTURES[2], PICTURES[0], "Both?", PICTURES[2]), max_tokens=3)
    assert_rows_are_mlx_vlms(folder, rows)


@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_vl", "gemma4"])
def test_in_a_crowd_with_drafts_retries_and_preemption(serve, tmp_path, rows, name):
    folder = random_seeing_folder(tmp_path, name)
    server = eager(serve(folder, context_size=256, micro_batch_size=32, projection=Projection(cache_mib=0)))
    fields = [{"json_schema": DISTINCT.schema}, {"regex": "[ab]{60}", "n": 2}, {"regex": "[ab]{60}", "n": 4}]

    def ask(number):
        pictures = [PICTURES[number % 3]] if number % 4 else []
        return server.plain(
            showing("Go ", *pictures, " on."), max_tokens=60, seed=number, temperature=9, **fields[number % 3]
        )

    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(ask, range(8)))
    assert server.service.engine.preemptions > 0
    assert sum(reply.timings["draft_n_accepted"] for reply in replies) > 0
    assert_rows_are_mlx_vlms(folder, rows[::17])


@pytest.mark.parametrize("kind", ["mtp", "dflash2"])
def test_a_head_follows_the_model_through_an_image(serve, tmp_path, rows, caplog, kind):
    folder = random_seeing_folder(tmp_path, "qwen3_5")
    server = eager(serve(folder, draft_model=random_head(folder, kind), lookup_drafts=False, longest_draft=3))
    for question in ("One?", "Two?"):
        assert server.plain(showing(PICTURES[2], question), regex="[ab]{20}").timings["draft_n_accepted"] > 0
    assert "a drafter failed" not in caplog.text
    assert_rows_are_mlx_vlms(folder, rows[::3])


@pytest.mark.parametrize(
    ("name", "limits", "fewest", "most"),
    [
        ("qwen3_5", {}, 100, 100),
        ("qwen3_5", {"most_tokens": 30}, 20, 30),
        ("qwen3_5", {"least_tokens": 200}, 200, 240),
        ("gemma4", {"most_tokens": 9}, 9, 9),
    ],
)
def test_the_flags_bound_an_images_tokens(serve, tmp_path, rows, name, limits, fewest, most):
    server = serve(random_seeing_folder(tmp_path, name), projection=Projection(**limits))
    server.plain(showing(noise(0, (320, 320))), max_tokens=1)
    assert fewest <= sum(cell < 0 for cell in rows[0][1]) <= most


@pytest.mark.parametrize("name", ["qwen3_5", "gemma3", "gemma4", "idefics3"])
def test_no_shape_of_image_is_refused(serve, tmp_path, name):
    server = serve(random_seeing_folder(tmp_path, name))
    for size in ((1, 1), (3, 3), (1, 3000), (4000, 2), (33, 31)):
        assert server.plain(showing(noise(0, size)), max_tokens=1).tokens == 1


def test_a_quantized_conversion(serve, tmp_path, rows):
    from mlx_vlm import convert

    convert(str(random_seeing_folder(tmp_path, "qwen3_5")), str(folder := tmp_path / "4-bit"), quantize=True)
    serve(folder).plain(showing(PICTURES[0]), max_tokens=3)
    assert_rows_are_mlx_vlms(folder, rows)


def test_a_conversion_without_the_half_that_sees_serves_text(serve, tmp_path, caplog):
    folder = random_seeing_folder(tmp_path, "qwen3_5")
    weights = mx.load(file := str(folder / "model.safetensors"))
    mx.eval(weights)
    mx.save_safetensors(file, {name: array for name, array in weights.items() if "vision" not in name})
    server = serve(folder)
    assert "only text is served" in caplog.text
    assert server.plain(max_tokens=1).tokens == 1
    assert server.refusal(showing(PICTURES[0])).startswith("messages[0].content[0]: ")


def test_no_mmproj_serves_text(serve, tmp_path):
    server = serve(random_seeing_folder(tmp_path, "qwen3_5"), projection=Projection(is_sought=False))
    assert "--no-mmproj" in server.refusal(showing(PICTURES[0]))


def test_the_code_of_a_repositorys_processor_is_not_run(serve, tmp_path):
    folder = random_seeing_folder(tmp_path, "qwen3_5")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"AutoProcessor": "own.Own", "AutoImageProcessor": "own.Own", "AutoTokenizer": ["own.Own", "own.Own"]}
    edit_config(folder, auto_map=own | {"AutoConfig": "own.Own"})
    for file in (folder / "tokenizer_config.json", folder / "preprocessor_config.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"auto_map": own}))
    assert serve(folder).plain(showing(PICTURES[0]), max_tokens=1).tokens == 1
    assert not (tmp_path / "ran").exists()
