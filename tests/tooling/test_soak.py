import json
import subprocess
import sys
from itertools import islice

import pytest

from lastword.core.errors import SetupError
from scripts.soak.client import judge
from scripts.soak.dialects import CHAT, DIALECTS
from scripts.soak.orders import Order, orders
from scripts.soak.subject import started


def soak(model, requests, growth, root):
    flags = ["-m", model, "--requests", requests, "--warm-up", "0", "--max-growth", growth]
    flags += ["--", "-t", "1", "-np", "16"]
    done = subprocess.run([sys.executable, "-m", "scripts.soak", *flags], cwd=root, capture_output=True, text=True)
    return done, {name: value.strip() for name, value in (line.split(":", 1) for line in done.stdout.splitlines())}


def test_memory_that_grows_fails_a_soak(rambler, pytestconfig):
    """A cold server always grows, as its caches fill."""
    done, report = soak(rambler, "10", growth="0", root=pytestconfig.rootpath)
    assert (done.returncode, report["verdict"]) == (1, "failed: memory"), done.stderr


def test_a_short_soak(rambler, pytestconfig):
    """With no warm-up the caches are still filling, which adds about a third; so the bound is wider than usual."""
    done, report = soak(rambler, "150", growth="100", root=pytestconfig.rootpath)
    assert (done.returncode, report["verdict"]) == (0, "steady"), (report, done.stderr)
    assert [report[name] for name in ("answered", "refused", "disconnected")] == ["120", "15", "15"]
    assert int(report["valid answers"]) > 60


def test_a_server_that_cannot_start_is_explained(tmp_path):
    with (
        pytest.raises(SetupError, match=r"did not start: .*absent\.gguf"),
        started(["-m", str(tmp_path / "absent.gguf")]),
    ):
        pass


def test_the_mix_has_every_dialect_plain_and_streamed():
    constrained = {(order.dialect, order.streams) for order in islice(orders(1), 150) if order.is_valid}
    assert constrained == {(dialect, streams) for dialect in DIALECTS for streams in (False, True)}


def reply(content, finish):
    return json.dumps({"choices": [{"index": 0, "message": {"content": content}, "finish_reason": finish}]})


@pytest.mark.parametrize(
    ("traits", "status", "body", "outcome"),
    [
        ({}, 200, reply("7", "stop"), "valid answers"),
        ({}, 200, reply("seven", "stop"), "invalid answers"),
        ({}, 200, reply("seven", "length"), "answered"),
        ({}, 503, "", "server errors"),
        ({}, 400, "", "wrong statuses"),
        ({"malformed": True}, 200, reply("7", "stop"), "wrong statuses"),
        ({"streams": True}, 200, f"data: {reply('7', None)}\n\n", "broken replies"),
        ({"streams": True}, 200, 'data: {"error": {"code": 500}}\n\n', "server errors"),
    ],
)
def test_each_fault_is_noticed(traits, status, body, outcome):
    order = Order(CHAT, b"", is_valid=str.isdecimal, **traits)
    assert list(judge(order, status, body.encode()))[-1][0] == outcome
