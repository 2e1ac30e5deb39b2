"""What only a local GPU shows. These run where LASTWORD_TEST_GPU names one, as in `scripts/test-vulkan.sh`."""

import re
from contextlib import closing

import numpy as np
import pytest
from support.ggufs import random_model
from support.projectors import random_projector
from support.traffic import EXACT

from lastword.engines.llama import devices, log
from lastword.engines.llama.backend import LlamaBackend
from lastword.engines.llama.engine import LlamaEngine
from lastword.engines.llama.model import LoadedModel
from lastword.memory.backend import Run
from lastword.scheduler.settings import Fit, Placement, Projection, Settings


@pytest.fixture(autouse=True)
def _needs_a_gpu(gpu):
    if not gpu:
        pytest.skip("LASTWORD_TEST_GPU does not name a device")


def mebibytes(said, device, kind=r"\w+"):
    return sum(map(float, re.findall(rf" {device} +{kind} buffer size = +([\d.]+) MiB", said)))


def layers(said):
    return re.findall(r"layer +\d+ assigned to device (\w+)", said)


def start_up_log(model, **settings):
    with log.overheard() as lines, closing(LlamaEngine(model, Settings(threads=1, **settings))):
        return "\n".join(lines)


def logits_and_log(path, **settings):
    """Of a prompt so long that libllama copies the CPU's weights to the GPU for it, and of one more token."""
    own = Settings(context_size=256, **EXACT, **settings)
    with log.overheard() as lines, closing(LoadedModel(path, own)) as model, closing(LlamaBackend(model, own)) as cold:
        rows = []
        for run in (Run(0, 0, list(range(50, 90)), [39]), Run(0, 40, [97], [0])):
            assert cold.launch([run])
            rows.append(cold.collect().logits[0].copy())
    return rows, "\n".join(lines)


@pytest.mark.parametrize(
    ("architecture", "settings", "num_offloaded"),
    [
        ("llama", {}, 3),
        ("gemma3", {"offloads_cache": False}, 3),
        ("qwen35", {"placement": Placement(gpu_layers=2)}, 2),
        ("gpt-oss", {"placement": Placement(cpu_expert_layers=1)}, 3),
    ],
)
def test_any_placement_gives_the_logits_of_the_processor(gpu, tmp_path, architecture, settings, num_offloaded):
    path = random_model(tmp_path, architecture)
    expected, _ = logits_and_log(path, placement=Placement(devices=()))
    rows, said = logits_and_log(path, **settings)
    assert layers(said).count(gpu) == num_offloaded
    assert bool(mebibytes(said, gpu, "KV")) == settings.get("offloads_cache", True)
    np.testing.assert_allclose(rows, expected, atol=0.1)


@pytest.mark.parametrize(("room", "is_whole"), [(300, True), (200, False)])
def test_fit_stays_within_the_free_memory(gpu, small_model, monkeypatch, room, is_whole):
    monkeypatch.setattr(devices.Device, "memory", lambda _: (room << 20, room << 20))
    said = start_up_log(small_model, micro_batch_size=64, fit=Fit(margins_mib=(0,)))
    assert 0.9 * room < mebibytes(said, gpu) <= room + 1
    assert (set(layers(said)) == {gpu}) == is_whole


@pytest.mark.parametrize("offloads", [True, False])
def test_the_projector_goes_to_the_gpu_too(gpu, tmp_path, offloads):
    projection = Projection(random_projector(tmp_path, "gemma3"), offloads=offloads)
    said = start_up_log(random_model(tmp_path, "gemma3"), context_size=256, projection=projection)
    assert f"mtmd_backends: using {gpu if offloads else 'CPU'} backend" in said
