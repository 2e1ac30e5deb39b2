"""What each front end passes on to the service, and what it makes of the fields that come back."""

import io
import json
import logging
from dataclasses import replace

import pytest
from server.http.rig import until
from support.ggufs import scripted
from support.servers import serving

from lastword import Model
from lastword.cli import main
from lastword.core.events import Field, Finished
from lastword.service import Service

MESSAGES = [{"role": "user", "content": "Go."}]
ROUTES = {
    "/v1/chat/completions": {"messages": MESSAGES},
    "/v1/messages": {"messages": MESSAGES},
    "/v1/responses": {"input": "Go."},
    "/v1/completions": {"prompt": "Go."},
    "/completion": {"prompt": "Go."},
}
FIELDS = (
    Field(0, None, "/total", wanted="1,250"),
    Field(0, None, "/age", wanted="150", overruled=True),
    Field(0, None, "/hours", wanted="7.5", overruled=True),
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted(tmp_path_factory.mktemp("model"), "plain", ["a"])


@pytest.fixture(scope="module")
def server(model):
    with serving(model) as server:
        yield server


@pytest.fixture
def given(monkeypatch):
    """For each request, the options that its front end has set, by a flag or in the request."""
    found, prepare = [], Service.prepare

    def watched(service, request):
        options = service.defaults.overridden_by(request.options)
        unset = {"chat_template_kwargs", "reasoning_format"}
        found.append({name: getattr(options, name) for name in options.model_fields_set - unset})
        return prepare(service, request)

    monkeypatch.setattr(Service, "prepare", watched)
    return found


def report(monkeypatch, fields):
    start = Service.start

    def start_with_fields(service, decoders, deliver):
        def deliver_with_fields(choice, events):
            deliver(choice, [replace(each, fields=fields) if isinstance(each, Finished) else each for each in events])

        return start(service, decoders, deliver_with_fields)

    monkeypatch.setattr(Service, "start", start_with_fields)


@pytest.mark.parametrize("path", ROUTES)
def test_a_route_sets_only_what_the_client_gave(server, given, path):
    for fields in ({"temperature": None, "seed": None}, {"on_conflict": "nearest"}):
        assert not server.http.post(path, json=ROUTES[path] | fields).json()["lastword"]["notes"]
    assert given == [{}, {"on_conflict": "nearest"}]
    refused = server.http.post(path, json=ROUTES[path] | {"on_conflict": "guess"})
    assert (refused.status_code, refused.json()["error"]["message"].partition(":")[0]) == (400, "on_conflict")


def test_python_sets_only_its_keywords_and_has_what_the_model_wanted(model, given, monkeypatch):
    report(monkeypatch, FIELDS)
    with Model(model, threads=1, context_size=256) as loaded:
        loaded.ask("Go.")
        assert loaded.ask("Go.", on_conflict="nearest").fields["/total"].wanted == "1,250"
    assert given == [{}, {"on_conflict": "nearest"}]


def test_run_sets_only_its_flags_and_has_what_the_model_wanted(model, given, monkeypatch, capsys):
    report(monkeypatch, FIELDS[:1])
    entry = {"choice": 0, "pointer": "/total", "overruled": False, "closed": False, "wanted": "1,250"}
    command = ["run", "-m", str(model), "-t", "1", "-c", "256"]
    assert main([*command, "Go."]) == 0
    assert json.dumps(entry) in capsys.readouterr().err
    assert given == [{}]
    lines = io.BufferedReader(io.BytesIO(b'"Go."\n{"prompt": "Go.", "on_conflict": "error"}\n'))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(lines))
    assert main([*command, "--on-conflict", "nearest", "--jsonl", "-"]) == 0
    assert [json.loads(line)["fields"] for line in capsys.readouterr().out.splitlines()] == [[entry]] * 2
    assert given[-2:] == [{"on_conflict": "nearest"}, {"on_conflict": "error"}]


@pytest.mark.parametrize(("fields", "end"), [(None, "stop"), (FIELDS[:1], "stop"), (FIELDS, "stop overruled=4")])
@pytest.mark.parametrize("stream", [False, True])
def test_the_log_counts_overruled_values(server, monkeypatch, caplog, fields, end, stream):
    report(monkeypatch, fields)
    with caplog.at_level(logging.INFO, "lastword.requests"):
        server.http.post("/v1/chat/completions", json={"messages": MESSAGES, "n": 2, "stream": stream})
        [line] = until(lambda: [message for message in caplog.messages if " finish=" in message])
    assert line.partition(" finish=")[2] == end
