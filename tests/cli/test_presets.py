"""What a router makes of its folder, its preset and the cache."""

import pytest
from support.servers import given

from lastword.cli.routing.entries import all_models
from lastword.core.errors import NotFoundError, SetupError


@pytest.fixture
def catalogue(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "cache"))

    def read(preset="", files=(), flags=""):
        (tmp_path / "models").mkdir(exist_ok=True)
        for name in files:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text("{}")
        (tmp_path / "models.ini").write_bytes(preset.encode())
        return all_models(given(f"--models-dir models --models-preset models.ini {flags}"))

    return read


def arguments(catalogue, tmp_path):
    return {each.name: " ".join(each.arguments[2:]).replace(f"{tmp_path}/models/", "") for each in catalogue.entries}


def test_a_folder_and_the_cache_are_listed(catalogue, tmp_path):
    local = "a.gguf mmproj-a.gguf b-00001-of-00002.gguf b-00002-of-00002.gguf ._a.gguf c/x-mtp-Q8_0.gguf c/mmproj.gguf"
    local += " c/dflash-x.gguf d/config.json d/model.safetensors e/README.md"
    cached = "u--r/snapshots/1/r-UD-Q4_K_XL.gguf u--r/snapshots/1/mmproj-F16.gguf"
    cached += " u--cut/snapshots/1/c-00001-of-00002.gguf"
    cached += " u--foreign/snapshots/1/config.json u--foreign/snapshots/1/model.safetensors"
    files = [*(f"models/{name}" for name in local.split()), *(f"cache/models--{name}" for name in cached.split())]
    assert arguments(catalogue(files=files), tmp_path) == {
        "a": "--model a.gguf",
        "b": "--model b-00001-of-00002.gguf",
        "c": "--model c/x-mtp-Q8_0.gguf --mmproj c/mmproj.gguf --model-draft c/dflash-x.gguf",
        "d": "--model d",
        "u/r:Q4_K_XL": "--hf-repo u/r:Q4_K_XL --offline",
    }
    assert "--model-draft" not in catalogue("[c]\nspec-type = none").find("c").arguments
    tuned = catalogue("[u/r:UD-q4_k_xl]\nc = 9")
    assert tuned.find("u/r").arguments[-3:] == ["--offline", "--ctx-size", "9"]


def test_a_preset_is_read_as_editors_save_it(catalogue, tmp_path, caplog):
    lines = [
        *("\ufeffversion = 1", "; shared", "[*]", "c = 1", "mlock = true", "temp = 0.1 # low", "ngl=1", ""),
        *("[ a ] ; mine", "  ctx-size = 2", "LLAMA_ARG_CTX_SIZE = 3", "mlock = false", "no-mmap = true", "ui = off"),
        *("kv_offload = 0", "n-predict = -1", "alias = x, y", "tags = t", "stop-timeout = 3", "load-on-startup = on"),
        *("sleep-idle-seconds = 5", "hf-token = secret", "[b]", "hf = u/r", "[gone]", "c = 4"),
    ]
    found = catalogue("\r\n".join(lines), ["models/a.gguf"], "-ngl 7 --port 1 --api-key k")
    assert arguments(found, tmp_path) == {
        "a": "--temp 0.1 --model a.gguf --ctx-size 3 --no-mmap --no-kv-offload --predict=-1 --alias x, y --tags t "
        "--gpu-layers 7",
        "b": "--ctx-size 1 --mlock --temp 0.1 --hf-repo u/r --gpu-layers 7",
    }
    entry = found.find("y")
    assert (entry.tags, entry.stop_seconds, entry.loads_at_start, entry.idle_seconds) == (("t",), 3, True, 5)
    assert entry.environment["HF_TOKEN"] == "secret"
    assert "[gone] is left out" in caplog.text
    assert "--no-ui: no effect in a preset" in caplog.text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ctx-sise = 1", "models.ini:3: ctx-sise: there is no such key; .*ctx-size"),
        ("c = many", "models.ini:3: c: 'many' is not a whole number"),
        ("mlock = perhaps", "models.ini:3: mlock: 'perhaps' is not on or off"),
        ("fa = perhaps", "models.ini:3: fa: 'perhaps' is not one of"),
        ("context-shift = on", "models.ini:3: context-shift: a full context ends"),
        ("mlock", "models.ini:3: the line is not"),
        ("alias = b", "'b' is a name of both"),
    ],
)
def test_a_mistake_is_named_with_its_line(catalogue, line, message):
    with pytest.raises(SetupError, match=message):
        catalogue(f"[a]\n\n{line}", ["models/a.gguf", "models/b.gguf"])


def test_a_loose_name_must_fit_only_one_model(catalogue):
    found = catalogue("[q:4b]\nm = a\n[q:8b]\nm = b\n[r:1b]\nm = c")
    assert (found.find("Q:8B").name, found.find("r:latest").name) == ("q:8b", "r:1b")
    with pytest.raises(NotFoundError, match="q:4b, q:8b, r:1b"):
        found.find("q")
