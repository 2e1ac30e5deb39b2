"""Where tensors land, by libllama's own account. The GPUs are those of an RPC server on loopback."""

import ast
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil
import pytest
from support.ggufs import random_model
from support.heads import random_pair
from support.projectors import random_projector
from support.servers import LASTWORD, launched

from lastword.engines.llama import devices, ggml

REQUEST = {"prompt": "Go.", "n_predict": 12, "temperature": 0}


@pytest.fixture(scope="module")
def rpc():
    devices.start()
    if not ggml.back_end_by_name(b"RPC"):
        pytest.skip("this libllama has no RPC back end; `scripts/install.sh --compile` builds one")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([sys.executable, Path(__file__).with_name("rpc_server.py"), str(port)]) as process:
        try:
            while not psutil.Process(process.pid).net_connections():
                assert process.poll() is None
                time.sleep(0.05)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("placed"), "gpt-oss")


def started(flags):
    """The log, and the answer to a request."""
    with launched(f"-v {flags}", GGML_BACKEND_PATH="") as server:
        return server.log, httpx.post(f"{server.url}/completion", json=REQUEST, timeout=60).json()["content"]


@pytest.fixture(scope="module")
def on_the_processor(model):
    return started(f"-m {model} -c 512 -ngl 99")


def layers(log):
    return re.findall(r"layer +\d+ assigned to device (\w+)", log)


def overridden(log):
    return set(re.findall(r"tensor (\S+) \(.*\) buffer type overridden to CPU", log))


def mebibytes(log, kind, device="RPC"):
    return sum(map(float, re.findall(rf"{device}\S* +{kind} buffer size = +([\d.]+) MiB", log)))


def experts(*numbers):
    parts = [f"ffn_{part}_exps.{kind}" for part in ("up", "down", "gate") for kind in ("weight", "bias")]
    return {f"blk.{number}.{part}" for number in numbers for part in parts}


def test_without_a_gpu_the_start_says_so(on_the_processor):
    log, _ = on_the_processor
    assert "-ngl has no effect" in log
    assert "back end: CPU (" in log


@pytest.mark.parametrize(
    ("flags", "places", "on_host"),
    [
        ("-ngl 2 -dev RPC1", ["CPU", "RPC1", "RPC1"], set()),
        ("-ts 2,1 -ncmoe 1", ["RPC0", "RPC0", "RPC1"], experts(0)),
        ("-sm none -mg 1 -cmoe -nkvo", ["RPC1"] * 3, experts(0, 1)),
        (r"-ts 0,1 -ot 'blk\.1\.attn_q=CPU'", ["RPC1"] * 3, {"blk.1.attn_q.weight"}),
        ("-dev none", ["CPU"] * 3, set()),
    ],
)
def test_flags_place_layers_and_tensors(rpc, model, on_the_processor, flags, places, on_host):
    log, answer = started(f"-m {model} -c 512 --rpc {rpc} {flags}")
    assert (layers(log), overridden(log)) == (places, on_host)
    assert bool(mebibytes(log, "KV")) == ("-nkvo" not in flags and "-dev none" not in flags)
    assert answer == on_the_processor[1]


def test_a_draft_model_has_a_place_of_its_own(rpc, model):
    log, _ = started(f"-m {model} -md {model} -c 512 --rpc {rpc} -dev RPC0 -devd RPC1 -ngld 1 -ncmoed 1")
    assert layers(log) == [*["RPC0"] * 3, "CPU", "CPU", "RPC1"]
    assert overridden(log) == experts(0)


def free_mebibytes(rpc):
    listing = subprocess.run([*LASTWORD, "serve", "--rpc", rpc, "--list-devices"], capture_output=True, text=True)
    return int(re.search(r"RPC0: .* (\d+) MiB free", listing.stdout)[1])


@pytest.mark.parametrize(("room", "choice"), [(1000, None), (250, r"-c \d+$"), (200, r"-c 4096 -ngl \d+$")])
def test_fit_uses_the_free_memory_and_no_more(rpc, small_model, room, choice):
    margin = free_mebibytes(rpc) - room
    with launched(f"-v -m {small_model} -ub 64 --rpc {rpc} -dev RPC0 --fit-target {margin}") as server:
        log = server.log
    used = sum(mebibytes(log, kind) for kind in ("model", "KV", "compute"))
    chosen = re.findall(r"--fit chose (.*)", log)
    if choice:
        assert re.match(choice, chosen[0])
        assert 0.93 * room < used <= room + 1
    else:
        assert (chosen, set(layers(log))) == ([], {"RPC0"})


def allocated(log, device):
    """In MiB, for weights, caches and work. A context that plans its work anew tells that buffer's size again."""
    *_, log = log.rpartition("--fit measured")
    contexts = log.split("constructing llama_context")
    work = [re.findall(rf"{device}\S* +compute buffer size = +([\d.]+) MiB", each) for each in contexts]
    return sum(mebibytes(log, kind, device) for kind in ("model", "KV", "RS")) + sum(
        max(map(float, sizes), default=0) for sizes in work
    )


def measured(log):
    """In MiB, for each device, where there was one measurement."""
    [used] = re.findall(r"--fit measured .*: (\{.*\})", log)
    return {device: size / 2**20 for device, size in ast.literal_eval(used).items()}


@pytest.mark.parametrize("kind", ["mtp", "mtp-side", "assistant", "dflash", "simple"])
def test_fit_counts_a_draft_on_the_device_where_it_lies(rpc, model, tmp_path, kind):
    pair = None if kind == "simple" else random_pair(tmp_path, kind)
    flags = f"-m {pair.model} {' '.join(pair.flags)}" if pair else f"-m {model} -md {model} -devd RPC1"
    with launched(f"-v {flags} --rpc {rpc} -dev RPC0,RPC1") as server:
        log = server.log
    for device in ("RPC0", "RPC1"):
        assert measured(log)[device] == pytest.approx(allocated(log, device), abs=0.1)


def test_fit_fills_unequal_devices(rpc, small_model):
    free, rooms = free_mebibytes(rpc), {"RPC0": 170, "RPC1": 70}
    margins = ",".join(str(free - room) for room in rooms.values())
    with launched(f"-v -m {small_model} -c 4096 -ub 64 --rpc {rpc} -dev RPC0,RPC1 --fit-target {margins}") as server:
        log = server.log
    assert re.search(r"--fit chose (-ngl \d+ )?-ts \d+,\d+", log)
    assert all(room - 15 < allocated(log, device) <= room + 1 for device, room in rooms.items())


def test_fit_leaves_room_for_the_projector_and_its_largest_image(rpc, tmp_path):
    model, projector = random_model(tmp_path, "gemma4"), random_projector(tmp_path, "gemma4")
    flags = f"-v -m {model} --mmproj {projector} --rpc {rpc} -dev RPC0 --mmproj-device RPC0 --fit-ctx 1024"
    with launched(f"{flags} --fit-target {free_mebibytes(rpc) - (room := 20)}") as server:
        log = server.log
    # An image of 512 tokens has 1,024 pixels for each, in three floats, and the work buffer holds a copy of it too.
    assert "--fit chose -c" in log
    assert 0 < allocated(log, "RPC0") <= room - 1.5 * 512 * 1024 * 3 * 4 / 2**20


def test_fit_counts_a_gpus_copy_of_the_experts_on_the_cpu(model):
    devices.start()
    if not (gpus := [device.name for device in devices.gpus() if device.back_end != "RPC"]):
        pytest.skip("only a local GPU is given the work on weights that lie on the CPU, and libllama lists none")
    logs = []
    for flag in ("--op-offload", "--no-op-offload"):
        with launched(f"-v -m {model} -c 256 -ub 32 -dev {gpus[0]} -cmoe {flag}") as server:
            logs.append(log := server.log)
        assert measured(log)[gpus[0]] == pytest.approx(allocated(log, gpus[0]), abs=0.02)
    assert measured(logs[0])[gpus[0]] > measured(logs[1])[gpus[0]]
