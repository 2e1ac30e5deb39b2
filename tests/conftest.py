import logging
import os
import re
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from support.ggufs import random_model, scripted
from support.servers import SMALL_MODEL, serving

from lastword.engines.llama import log
from lastword.engines.llama.engine import LlamaEngine
from lastword.models import locate
from lastword.scheduler.settings import Settings


@pytest.fixture(scope="session", autouse=True)
def gpu(tmp_path_factory):
    """The device that LASTWORD_TEST_GPU names, if any. Tests must not pass on the CPU in its place."""
    if name := os.environ.get("LASTWORD_TEST_GPU"):
        model = random_model(tmp_path_factory.mktemp("gpu"), "llama")
        with log.overheard() as lines, closing(LlamaEngine(model, Settings(context_size=256, threads=1))):
            places = set(re.findall(r"layer +\d+ assigned to device (\w+)", "\n".join(lines)))
        assert places == {name}, f"LASTWORD_TEST_GPU: the layers went to {sorted(places)}, not to {name}"
    return name


@pytest.fixture(scope="session")
def data():
    """A folder with `templates/` and the schema corpora; see CONTRIBUTING.md."""
    if not (folder := os.environ.get("LASTWORD_TEST_DATA")):
        pytest.skip("LASTWORD_TEST_DATA does not name the folder of public templates and schemas")
    return Path(folder)


@pytest.fixture(scope="session")
def small_model():
    return locate(repo=SMALL_MODEL)


@pytest.fixture(scope="session")
def trained(small_model):
    """A server with a real trained model."""
    with serving(small_model) as server:
        yield server


@pytest.fixture(scope="session")
def rambler(tmp_path_factory):
    """A model that, left free and greedy, goes on to its token limit."""
    return random_model(tmp_path_factory.mktemp("models"), "llama", "qwen3")


@pytest.fixture
def serve():
    """Start a server for a model file; it stops when the test ends."""
    with ExitStack() as stack:
        yield lambda model, **options: stack.enter_context(serving(model, **options))


@pytest.fixture
def puppet(serve, tmp_path):
    """Start a server whose model wants to say a script."""

    def start(family, script, *, likes=(), habit=None, **options):
        return serve(scripted(tmp_path, family, script, likes=likes, habit=habit), **options)

    return start


@pytest.fixture(autouse=True)
def same_logging():
    """A command that runs in this process sets the log's level, which would hide records from later tests."""
    logger = logging.getLogger("lastword")
    yield
    logger.setLevel(logging.NOTSET)
