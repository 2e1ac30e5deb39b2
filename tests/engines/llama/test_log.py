"""libllama's warnings and errors reach the user, and a healthy run says nothing."""

import ctypes
import logging
import subprocess
import sys
from contextlib import closing

import pytest
from llama_cpp.llama_cpp import _lib
from support.ggufs import random_model
from support.heads import random_pair

from lastword.engines.llama import log
from lastword.engines.llama.backend import LlamaBackend
from lastword.engines.llama.model import LoadedModel
from lastword.memory.backend import Run
from lastword.scheduler.settings import Settings

DEBUG, INFO, WARN, ERROR, CONTINUED = range(1, 6)


def say(level, text):
    _lib.ggml_log_internal(level, ctypes.c_char_p(text.encode()))


def shown(caplog):
    return [(each.levelname, each.message) for each in caplog.records if each.levelno > logging.DEBUG]


def test_warnings_and_errors_keep_their_level_and_so_do_their_continuations(caplog):
    caplog.set_level(logging.DEBUG)
    log.attach()
    for level, text in [(DEBUG, "a"), (INFO, "b"), (WARN, "c"), (ERROR, "d")]:
        say(level, text + "\n")
        say(CONTINUED, ".")
        say(CONTINUED, f"  more {text}\n")
    assert shown(caplog) == [("WARNING", "c"), ("WARNING", "more c"), ("ERROR", "d"), ("ERROR", "more d")]
    assert "more b" in caplog.messages


def test_a_warning_that_comes_with_every_pass_is_shown_once(caplog):
    log.attach()
    for _ in range(3):
        say(WARN, "slow\n")
    assert shown(caplog) == [("WARNING", "slow")]


def test_a_load_shows_the_errors_that_are_not_given_as_the_cause_of_its_failure(caplog):
    with log.loading():
        log.attach()
        say(ERROR, "init: no driver\n")
        log.attach()
        say(ERROR, "load: too short\n")
        assert log.take_error() == "too short"
        say(ERROR, "init: no plugin\n")
    assert shown(caplog) == [("ERROR", "init: no driver"), ("ERROR", "init: no plugin")]


def test_a_real_warning_is_shown_but_not_from_a_trial(tmp_path, caplog):
    path, settings = random_model(tmp_path, "llama"), Settings(metadata=(("tokenizer.ggml.bos_token_id", 999999),))
    with log.overheard():
        LoadedModel(path, settings).close()
    assert not shown(caplog)
    LoadedModel(path, settings).close()
    [(level, message)] = shown(caplog)
    assert level == "WARNING"
    assert "bad special token" in message


@pytest.mark.parametrize("kind", ["mtp", "assistant", "dflash2"])
def test_a_healthy_start_and_request_are_quiet(serve, tmp_path, caplog, kind):
    pair = random_pair(tmp_path, kind)
    serve(pair.model, **pair.settings).plain(max_tokens=4)
    serve(pair.model, full_windows=True).plain(max_tokens=4)
    assert not shown(caplog)


@pytest.mark.parametrize("architecture", ["llama", "qwen35"])
def test_a_full_pool_is_quiet_and_is_not_blamed_for_the_next_failure(tmp_path, caplog, architecture):
    path, settings = random_model(tmp_path, architecture), Settings(threads=1, context_size=256)
    with closing(LoadedModel(path)) as model, closing(LlamaBackend(model, settings)) as backend:
        assert backend.launch([Run(0, 0, [5] * 200, [])])
        assert not backend.launch([Run(1, 0, [5] * 200, [])])
        assert not backend.abilities.cuttable or not backend.restore(1, backend.save(0), 200)
    assert not shown(caplog)
    assert log.take_error() == "libllama gives no reason"


ABORT = """
import logging, resource, sys
from lastword.engines.llama import log
from llama_cpp.llama_cpp import _lib
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
logging.basicConfig(filename=sys.argv[1])
log.attach()
with getattr(log, sys.argv[2])():
    _lib.ggml_log_internal(4, b"CUDA error: out of memory")
    _lib.ggml_abort(b"kernel.cu", 7, b"fatal")
"""


@pytest.mark.parametrize("during", ["overheard", "loading"])
def test_the_reason_for_an_abort_is_out_before_the_process_ends(tmp_path, during):
    file = tmp_path / "log"
    result = subprocess.run([sys.executable, "-c", ABORT, file, during], capture_output=True, text=True)
    assert result.returncode == -6
    assert "kernel.cu:7: fatal" in result.stderr
    first, second = file.read_text().splitlines()
    assert first.endswith("CUDA error: out of memory")
    assert second.endswith("kernel.cu:7: fatal")
