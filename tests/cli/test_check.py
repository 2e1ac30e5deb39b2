import argparse
import json

import pytest

from lastword.cli import check
from lastword.core.errors import SetupError

POST = {
    "type": "object",
    "properties": {
        "id": {"type": "integer", "minimum": 1},
        "tags": {"type": "array", "items": {"type": "string"}, "uniqueItems": True},
    },
    "required": ["id"],
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(*documents, **how):
        monkeypatch.chdir(tmp_path)
        names = [f"{index}.json" for index in range(len(documents))]
        for name, document in zip(names, documents, strict=True):
            (tmp_path / name).write_text(json.dumps(document, indent=1), **how)
        parser = argparse.ArgumentParser()
        check.add_arguments(parser)
        return check.run(parser.parse_args(names)), capsys.readouterr().out.splitlines()

    return run


def test_it_reports_enforcement_and_each_instance(run):
    assert run(POST, {"id": 0}, {"id": 2}) == (
        1,
        [
            "0.json: compiles as draft 2020-12",
            "  held by the grammar: items, minimum, properties, required, type",
            "  held by a guard: uniqueItems at #/properties/tags",
            '  shortest document (length 9): {"id": 1}',
            "1.json: invalid",
            "  the value at #/id breaks #/properties/id/minimum: 0 is less than the minimum of 1",
            "2.json: valid",
        ],
    )


def test_a_byte_order_mark_and_crlf_change_nothing(run):
    plain = run(POST, {"id": 2})
    assert plain[0] == 0
    assert run(POST, {"id": 2}, encoding="utf-8-sig", newline="\r\n") == plain


def test_an_unknown_format_is_noted_and_not_called_held(run):
    _, lines = run({"type": "string", "format": "colour"})
    assert lines[1:4] == [
        "  held by the grammar: type",
        "  needs no guard",
        "  note: unknown format 'colour' is taken as an annotation",
    ]


def test_it_says_when_the_shortest_document_is_invalid(run):
    assert "a guard refuses that document" in run({"type": "array", "minItems": 2, "uniqueItems": True})[1][-1]


@pytest.mark.parametrize("instance", [float("nan"), "\ud800"], ids=["nan", "surrogate"])
def test_what_json_cannot_hold_is_invalid(run, instance):
    assert run({}, instance)[0] == 1


def test_a_refused_schema_names_the_file_and_the_place(run):
    with pytest.raises(SetupError, match=r"0\.json: at #/items/pattern: "):
        run({"items": {"pattern": "^(ab$"}})


def test_it_tells_how_the_schema_was_read(run):
    _, lines = run({"name": "post", "schema": {"type": "object", "propertes": {}}})
    assert lines[3:5] == [
        "  note: this is a wrapper, so the schema was taken from #/schema",
        "  note: unknown keyword 'propertes' at #/propertes has no effect; did you mean 'properties'?",
    ]
    with pytest.raises(SetupError, match=r"0\.json: at #: it has no JSON Schema keyword"):
        run({"name": "string"})
