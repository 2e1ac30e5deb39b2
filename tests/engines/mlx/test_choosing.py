"""Which models go to MLX, what is refused there, and a trained model through every front end."""

import json
import subprocess
import sys

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from pydantic import BaseModel
from support.ggufs import random_model
from support.mlx_models import edit_config, random_folder, random_head
from support.servers import SMALL_MODEL, launched, serving_with

import lastword
from lastword.cli import main
from lastword.cli.flags.table import EMBEDDED, all_flags

mx = pytest.importorskip("mlx.core")


@pytest.fixture
def folder(tmp_path):
    return random_folder(tmp_path, "qwen3_5", family="qwen3.5")


def run(capsys, flags):
    try:
        status = main(["run", *flags.split(), "--reasoning", "off", "--regex", "[a-z]{9}", "Go."])
    except SystemExit as exit:
        status = exit.code
    return status, capsys.readouterr().err


class Person(BaseModel):
    name: str
    age: int


@pytest.mark.parametrize("bits", [16, 4])
def test_a_trained_model_extracts_the_right_answer(tmp_path, bits):
    from mlx_lm import convert

    source, engine = {"repo": SMALL_MODEL}, "mlx"
    if bits == 4:
        original = snapshot_download(SMALL_MODEL, allow_patterns=["*.json", "model.safetensors"])
        convert(original, tmp_path / "small", quantize=True, q_bits=4, q_group_size=32)
        source, engine = {"path": tmp_path / "small"}, None
    with lastword.Model(**source, engine=engine) as model:
        assert model._service.engine.facts.back_end.startswith("MLX")
        prompt = [{"role": "system", "content": "Answer in JSON."}, {"role": "user", "content": "Ada is 36."}]
        assert model.ask(prompt, Person, temperature=0).value == Person(name="Ada", age=36)


def test_a_server_with_a_head_answers_a_schema_and_stops(folder):
    import httpx

    with launched(f"-m {folder} -md {random_head(folder, 'dflash2')} -ngl 99 -fa on") as server:
        body = {"messages": [{"role": "user", "content": "Go."}], "json_schema": {"enum": [1, 2]}, "max_tokens": 40}
        reply = httpx.post(f"{server.url}/v1/chat/completions", json=body, timeout=60).json()
        assert json.loads(reply["choices"][0]["message"]["content"]) in (1, 2)
        assert "back end: MLX on" in server.log
        assert "-ngl: no effect, because MLX has one device" in server.log


def test_every_route_answers(folder):
    from mlx_lm.utils import load_model

    user = [{"role": "user", "content": "Go."}]
    bodies = {
        "/v1/completions": {"prompt": "Go", "max_tokens": 3},
        "/completion": {"prompt": "Go", "n_predict": 3},
        "/v1/responses": {"input": "Go.", "max_output_tokens": 20},
        "/v1/messages": {"messages": user, "max_tokens": 3, "model": ""},
        "/apply-template": {"messages": user},
        "/tokenize": {"content": "Go"},
    }
    with serving_with(f"-m {folder} --embeddings --embd-normalize -1 -ub 2") as server:
        for path, body in bodies.items():
            assert server.http.post(path, json=body).status_code == 200, path
        for path in ("/health", "/props", "/slots", "/metrics", "/v1/models"):
            assert server.http.get(path).status_code == 200, path
        [vector] = server.http.post("/v1/embeddings", json={"input": [[5, 6, 7]]}).json()["data"]
    np.testing.assert_allclose(
        vector["embedding"], load_model(folder)[0].model(mx.array([[5, 6, 7]]))[0, -1], atol=1e-4
    )


def test_inspect_reads_its_tokenizer(folder, capsys):
    assert main(["inspect", str(folder)]) == 0
    assert "<think>" in capsys.readouterr().out


def test_each_flag_of_libllama_has_a_fate_on_mlx():
    used = "-np --kv-unified-per-slot -b -ub --swa-full -cram --list-devices -fit -fitt -fitc"
    used += " --spec-type --spec-default -md -hfd --spec-draft-n-max --spec-draft-n-min --spec-draft-p-min"
    left = [flag.spellings[0] for flag in all_flags() if flag.group in EMBEDDED and flag.sets and not flag.on_mlx]
    assert left == [*used.split(), "--spec-draft-n-ubatch"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--engine mlx -m {gguf}", "cannot run GGUF files"),
        ("-m {folder} --lora x.gguf", "--lora: adapters are not supported on MLX"),
        ("-m {folder} --rope-scale 2", "--rope-scale: MLX takes that from"),
        ("-m {folder} -md {gguf}", "cannot run GGUF files"),
        ("-m {folder} --spec-type draft-mtp", "holds no MTP head"),
        ("-m {folder} --spec-type draft-dflash", "needs a draft"),
        ("-m {folder} --spec-type draft-mtp -md {head}", "is a draft for --spec-type draft-dflash"),
        ("-m {other} -md {head}", "its vocabulary size is"),
    ],
)
def test_what_cannot_work_is_one_line_at_start(folder, tmp_path, capsys, flags, cause):
    names = {"gguf": random_model(tmp_path, "llama"), "other": random_folder(tmp_path, "llama")}
    status, error = run(capsys, flags.format(folder=folder, head=random_head(folder, "dflash"), **names))
    assert (status, len(error.splitlines())) == (2, 1)
    assert cause in error


@pytest.mark.parametrize(
    ("of_head", "changes", "cause"),
    [
        (False, {"model_type": "unheard_of"}, "mlx-lm cannot load it: Model type unheard_of not supported"),
        (False, {"hidden_size": 32}, "mlx-lm cannot load it: Expected shape"),
        (True, {"num_target_layers": 40}, "made for another model: its model's number of layers is 40, not 2"),
        (True, {"dflash_config": {"mask_token_id": 1, "target_layer_ids": [0, 2]}}, "reads layers [0, 2]"),
        (True, {"dflash_config": {"mask_token_id": 1}}, "target_layer_ids: Field required"),
        (True, {"num_hidden_layers": 3}, "its weights are not those of this head"),
        (True, {"architectures": ["Qwen3DSparkModel"]}, "DSpark drafts are not supported"),
    ],
)
def test_a_faulty_config_is_one_line_at_start(folder, capsys, of_head, changes, cause):
    head = random_head(folder, "dflash")
    edit_config(head if of_head else folder, **changes)
    status, error = run(capsys, f"-m {folder} -md {head}")
    assert (status, len(error.splitlines())) == (2, 1)
    assert cause in error


def test_a_file_that_was_cut_short_is_one_line_at_start(folder, capsys):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1000])
    status, error = run(capsys, f"-m {folder}")
    assert (status, len(error.splitlines())) == (2, 1)


def test_a_repositorys_own_code_is_never_run(folder, capsys):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    edit_config(folder, model_file="own.py")
    assert "never runs" in run(capsys, f"-m {folder}")[1]
    edit_config(folder, model_file=None, auto_map={"AutoModel": "own.Model"})
    assert run(capsys, f"-m {folder}")[0] == 0
    assert not (folder / "ran").exists()


def test_the_context_shrinks_to_the_wired_limit_and_a_model_beyond_it_is_refused(folder, capsys, monkeypatch):
    wired, weights = [], (folder / "model.safetensors").stat().st_size
    monkeypatch.setattr(mx, "set_wired_limit", wired.append)
    monkeypatch.setattr(mx, "device_info", lambda: {"max_recommended_working_set_size": weights + 2_000_000})
    with serving_with(f"-m {folder} -fitt 0") as server:
        assert 4096 < server.service.engine.context_size < 8192
    assert wired == [weights + 2_000_000]
    assert "does not fit: with 8192 tokens" in run(capsys, f"-m {folder} -fitt 0 -c 8192")[1]
    assert "lower -c, or" in run(capsys, f"-m {folder} -fitt 0 -c 8192")[1]
    assert "lower -c or -np" in run(capsys, f"-m {folder} -fitt 0 -c 8192 -np 4")[1]
    assert "iogpu.wired_limit_mb" in run(capsys, f"-m {folder}")[1]
    assert run(capsys, f"-m {folder} --fit off")[0] == 0


def without(package, *arguments):
    script = f"import sys; sys.modules[{package!r}] = None; from lastword.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "run", *map(str, arguments), "--regex", "[a-z]{3}", "-n", "9", "Go."]
    return subprocess.run(command, capture_output=True, text=True)


def test_each_engine_runs_without_the_other_and_says_how_to_get_it(folder, tmp_path):
    gguf = random_model(tmp_path, "llama")
    assert without("llama_cpp", "-m", folder, "--reasoning", "off").returncode == 0
    assert "needs libllama" in without("llama_cpp", "-m", gguf).stderr
    assert without("mlx_lm", "-m", gguf).returncode == 0
    assert "scripts/install.sh mlx" in without("mlx_lm", "--engine", "mlx", "-m", folder).stderr
    edit_config(folder, quantization={"bits": 4, "group_size": 64})
    assert "is in MLX's format, and MLX is not installed" in without("mlx_lm", "-m", folder).stderr
