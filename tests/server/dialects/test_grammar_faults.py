"""What the readers of patterns and grammars find reaches an API's client."""

from support.servers import closed


def test_notes_name_the_field_the_cause_and_the_place(puppet):
    server = puppet("qwen3", ["a"])
    custom = {"name": "pin", "format": {"type": "grammar", "grammar": {"syntax": "regex", "definition": "[[:digit:]]"}}}
    for fields, field, cause in [
        ({"regex": "[[:digit:]]"}, "regex: ", "at position 1 of the pattern; write [0-9]"),
        ({"grammar": 'root ::= "a"\nroot ::= "b"'}, "grammar: ", "'root' is defined again at line 2, column 1"),
        ({"json_schema": {"type": "string", "pattern": "^[[:digit:]]$"}}, "json_schema: ", "at position 2"),
        ({"tools": [{"type": "custom", "custom": custom}]}, "tools[0]", "write [0-9]"),
    ]:
        notes = server.ask(**fields).report["notes"]
        assert [note for note in notes if note.startswith(field) and cause in note], notes


def test_a_schemas_pattern_that_matches_nothing_is_explained(puppet):
    server = puppet("plain", ["a"])
    message = server.refusal(json_schema=closed(code={"type": "string", "pattern": "/^[a-z]{3}$/"}))
    assert "at #/properties/code: " in message
    assert "a slash is matched as text at position 0 of the pattern" in message
    assert "position" not in server.refusal(json_schema={"type": "string", "pattern": "^a$", "minLength": 2})
