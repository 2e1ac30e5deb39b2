import math
import subprocess
import sys

import pytest

from lastword.core.errors import RequestError
from lastword.wire.ollama_models import keep_alive_seconds, load_or_unload


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        *[(None, None), ("", None), (0, 0), ("0", 0), ("-0s", 0), (2.5, 2.5), ("300", 300), ("5m", 300)],
        *[("1h30m", 5400), ("1.5h", 5400), ("1m500ms", 60.5), ("+.5s", 0.5), ("2000000µs", 2)],
        *[(-1, math.inf), ("-1", math.inf), ("-1m", math.inf), (10**400, math.inf)],
    ],
)
def test_keep_alive_is_seconds_or_a_go_duration(given, seconds):
    assert keep_alive_seconds(given) == seconds


@pytest.mark.parametrize("given", ["5 minutes", "1d", "m", "1h30", "1h-5m", "inf", True, [], {}])
def test_any_other_keep_alive_is_refused(given):
    with pytest.raises(RequestError, match=r"^keep_alive: "):
        keep_alive_seconds(given)


@pytest.mark.parametrize(
    ("path", "body", "reason"),
    [
        ("/api/chat", {}, "load"),
        ("/api/chat", {"messages": [], "keep_alive": "0s"}, "unload"),
        ("/api/chat", {"messages": [{"role": "user"}], "keep_alive": 0}, None),
        ("/api/generate", {"prompt": "", "images": [], "keep_alive": -1}, "load"),
        ("/api/generate", {"prompt": None, "keep_alive": 0}, "unload"),
        ("/api/generate", {"images": ["AAAA"]}, None),
        ("/api/embed", {"keep_alive": 0}, None),
    ],
)
def test_a_body_with_no_input_only_loads_or_unloads(path, body, reason):
    assert load_or_unload(path, body) == reason


def test_it_imports_nothing_heavy():
    code = "import sys, lastword.wire.ollama_models; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "llguidance", "lastword.service"} & set(modules)
