"""`lastword doctor` passes on each kind of memory, and finds planted faults."""

import re
import shlex
from contextlib import closing

import numpy as np
import pytest
from engines.remote.double import Double
from engines.remote.weights import Weights
from support.ggufs import ARCHITECTURES, FAMILIES, random_model
from support.heads import random_pair
from support.mlx_models import random_folder
from support.projectors import random_projector
from support.repositories import repository_of

from lastword.cli import main
from lastword.engines.llama.backend import LlamaBackend
from lastword.engines.llama.batch import Batch
from lastword.memory.backend import Run
from lastword.models import locate

COMPARED = {"drafts", "reused prefix", "checkpoint", "branch", "mixed batch"}
USUAL = {"schema", "call", "cold run", "speed", *COMPARED}


class Report(dict):
    def __init__(self, status, text):
        super().__init__(re.findall(r"^([a-z ]+): +(.*)$", text, re.MULTILINE))
        self.status, self.text = status, text
        self.passed = {name for name, said in self.items() if said.startswith("ok, ")}
        failed = {name: said for name, said in self.items() if said.startswith("FAILED") and name != "result"}
        self.advice = {name: said.partition("Avoid it with ")[2] for name, said in failed.items()}


@pytest.fixture
def doctor(capsys):
    def run(model, flags="", context="-t 1 -c 1024"):
        return Report(main(["doctor", "-m", str(model), *shlex.split(f"{context} {flags}")]), capsys.readouterr().out)

    return run


def assert_passes(report, names):
    assert (report.status, report.passed) == (0, names), report.text


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_kind_of_memory_passes(doctor, tmp_path, architecture):
    report = doctor(random_model(tmp_path, architecture, "qwen3"))
    assert_passes(report, USUAL - ({"drafts"} if architecture == "mamba" else set()))
    kinds = {"llama": "attention", "gemma3": "sliding windows", "gpt-oss": "sliding windows"}
    assert report["memory"].startswith(kinds.get(architecture, "recurrent"))
    assert re.match(r"3 on \w+; weights: [\d.]+ MiB in ", report["layers"])


@pytest.mark.parametrize("architecture", ["llama", "gemma3_text", "qwen3_5"])
def test_each_kind_of_memory_passes_on_mlx(doctor, tmp_path, architecture):
    report = doctor(random_folder(tmp_path, architecture, family="qwen3"), "--engine mlx", "-c 400")
    assert_passes(report, USUAL - ({"checkpoint"} if architecture == "llama" else set()))
    assert report["build"].startswith("MLX ")


def test_a_head_and_a_projector_pass(doctor, tmp_path):
    pair = random_pair(tmp_path, "mtp")
    report = doctor(
        pair.model, f"{shlex.join(pair.flags)} --mmproj {random_projector(tmp_path, 'qwen35')}", "-t 1 -c 2048"
    )
    assert_passes(report, USUAL | {"image"})
    assert re.search(r"with the mtp head, \d+ of \d+ drafted", report["speed"])


def test_a_trained_model_passes(doctor, small_model):
    assert_passes(doctor(small_model, context="-t 1 -c 320"), USUAL)


def test_a_model_for_embeddings_passes(doctor):
    assert_passes(doctor(locate(repo="sentence-transformers/all-MiniLM-L6-v2"), "--embeddings"), {"embedding"})


def test_a_remote_engine_passes(doctor, tmp_path):
    model = random_model(tmp_path, "llama", "qwen3")
    folder = repository_of(model, FAMILIES["qwen3"].end)
    with closing(Weights(model, folder)) as weights, closing(Double("vllm", weights, key="hush")) as engine:
        report = doctor(folder, f"--engine vllm --engine-url {engine.url} --engine-key hush", context="")
    assert_passes(report, {"schema", "call", "speed"})
    assert "hush" not in report.text


def test_the_report_can_be_pasted(doctor, tmp_path, monkeypatch):
    model = random_model(tmp_path, "llama", "qwen3")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HF_TOKEN", "hush")
    flags = "--api-key hush --port 1 --grammar 'root ::= \"hush\"' -r e -n 1 --temp 0.5 --no-repack -ub 32 -np 2"
    report, missing = doctor(model, flags), doctor(tmp_path / "missing.gguf")
    assert_passes(report, USUAL)
    assert f"-m ~/{model.name} -t 1 -c 1024 --api-key (hidden)" in report["flags"]
    assert (missing.status, missing["model"][:21]) == (2, "ERROR: ~/missing.gguf")
    assert not re.search(f"hush|{re.escape(str(tmp_path))}", report.text + missing.text)


def test_a_projector_that_ignores_the_image_is_found(doctor, tmp_path, monkeypatch):
    with_rows = Batch.with_rows
    monkeypatch.setattr(Batch, "with_rows", lambda self, rows, places: with_rows(self, np.ones_like(rows), places))
    model, flags = random_model(tmp_path, "gemma3", "qwen3"), f"--mmproj {random_projector(tmp_path, 'gemma3')}"
    report = doctor(model, flags)
    assert (report.status, report.advice) == (1, {"image": "--no-mmproj"}), report.text
    assert_passes(doctor(model, f"{flags} --no-mmproj"), USUAL)


def restores_another_state(monkeypatch, backend):
    def restore(self, sequence, state, position):
        self.clear(sequence)
        self.launch([Run(sequence, 0, [97] * position, ())])
        self.collect()
        return True

    monkeypatch.setattr(backend, "restore", restore)


def cuts_nothing(monkeypatch, backend):
    monkeypatch.setattr(backend, "cut", lambda *_: True)


def shares_nothing(monkeypatch, backend):
    monkeypatch.setattr(backend, "share", lambda *_: True)


def swaps_rows(monkeypatch, backend):
    launch, collect = backend.launch, backend.collect

    def swapped(self):
        output = collect(self)
        return output._replace(logits=output.logits[::-1].copy()) if self.is_mixed else output

    monkeypatch.setattr(backend, "launch", lambda self, runs: setattr(self, "is_mixed", runs[1:]) or launch(self, runs))
    monkeypatch.setattr(backend, "collect", swapped)


@pytest.mark.parametrize(
    ("fault", "architecture", "advice"),
    [
        (restores_another_state, "qwen35", {"checkpoint": "--cache-ram 0", "branch": "--cache-ram 0"}),
        (restores_another_state, "gemma3", {"checkpoint": "--cache-ram 0"}),
        (restores_another_state, "llama", {"checkpoint": "--cache-ram 0"}),
        (cuts_nothing, "llama", {"drafts": "--draft-max 0", "reused prefix": "--no-cache-prompt"}),
        (shares_nothing, "llama", {"reused prefix": "--no-cache-prompt", "branch": "--scratch-sequences 0"}),
        (shares_nothing, "lfm2", {"reused prefix": "--no-cache-prompt"}),
        (swaps_rows, "qwen35", {"mixed batch": "-np 1"}),
    ],
)
def test_a_fault_is_found_and_its_flags_avoid_it(doctor, tmp_path, monkeypatch, fault, architecture, advice):
    fault(monkeypatch, LlamaBackend)
    report = doctor(model := random_model(tmp_path, architecture, "qwen3"))
    if fault is swaps_rows:  # Two requests with one prefix share passes too, and may or may not be in step.
        report.advice.pop("reused prefix", None)
    assert (report.status, report.advice) == (1, advice), report.text
    avoided = doctor(model, " ".join(advice.values()))
    assert avoided.status == 0, avoided.text
    assert all(avoided[name].startswith("does not apply") for name in advice.keys() - {"branch"})


def test_cells_that_a_cut_leaves_are_found_on_mlx(doctor, tmp_path, monkeypatch):
    """Unlike libllama, it does not refuse the next pass."""
    folder = random_folder(tmp_path, "llama", family="qwen3")
    monkeypatch.setattr("lastword.engines.mlx.backend.MlxBackend.cut", lambda *_: True)
    report = doctor(folder, "--engine mlx", "-c 400")
    assert (report.status, report.advice["drafts"]) == (1, "--draft-max 0"), report.text
    assert "off by" in report["drafts"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_logits_that_are_not_numbers_are_found(doctor, tmp_path, monkeypatch):
    collect = LlamaBackend.collect
    monkeypatch.setattr(
        LlamaBackend, "collect", lambda self: (output := collect(self))._replace(logits=output.logits * np.nan)
    )
    report = doctor(random_model(tmp_path, "llama", "qwen3"))
    assert report.status == 1
    assert report["cold run"].startswith("FAILED: the logits are not numbers"), report.text
    assert not report.passed & COMPARED
