"""Wrappers, keywords without effect, and the spellings of OpenAPI and Gemini."""

import copy

import pytest
from support.grammars import LOOSE, check_sound, spelled

from lastword.schema.source import Schema, SchemaError
from lastword.schema.wrappers import open_wrapper

AGE = {"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
FUNCTION = {"name": "f", "description": "Ages.", "parameters": AGE}
WRAPPERS = {
    "#/schema": {"name": "p", "strict": True, "schema": AGE},
    "#/json_schema": {"type": "json_schema", "json_schema": AGE},
    "#/json_schema/schema": {"type": "json_schema", "json_schema": {"name": "p", "strict": None, "schema": AGE}},
    "#/response_format/schema": {"response_format": {"type": "json_object", "schema": AGE}},
    "#/text/format/schema": {"text": {"format": {"type": "json_schema", "name": "p", "schema": AGE}}},
    "#/parameters": FUNCTION,
    "#/schema_definition": {"name": "p", "description": "Ages.", "schema_definition": AGE},
    "#/Person": {"Person": AGE, "version": 2, "meta": {"author": "Ann"}},
    "#/spec/body": {"title": "P", "spec": {"body": AGE}},
    "#/function/parameters": {"type": "function", "function": FUNCTION},
    "#/input_schema": {"name": "f", "input_schema": AGE, "cache_control": {"type": "ephemeral"}},
    "#/inputSchema": {"name": "f", "title": "F", "inputSchema": AGE, "outputSchema": {"type": "string"}},
}


def check(document, valid, invalid):
    """The grammar and the validator agree, and the client's document is left as it was."""
    before = copy.deepcopy(document)
    language, _ = check_sound(document, LOOSE, omit=False)
    validator = Schema(document).validator
    for value in [*valid, *invalid]:
        expected = any(value is other for other in valid)
        assert (spelled(value) in language, validator.is_valid(value)) == (expected, expected), value
    assert document == before


@pytest.mark.parametrize("pointer", WRAPPERS)
def test_a_wrapper_is_opened_with_a_note(pointer):
    check(WRAPPERS[pointer], [{"age": 3}], [{}, {"age": "3"}])
    assert Schema(WRAPPERS[pointer]).notes == [f"this is a wrapper, so the schema was taken from {pointer}"]


def test_what_stands_beside_a_wrapped_schema_is_kept():
    check({"name": "p", "schema": {"$ref": "#/$defs/a"}, "$defs": {"a": AGE}}, [{"age": 3}], [{}])
    assert open_wrapper({"type": "function", "function": FUNCTION}).description == "Ages."


def test_a_schema_with_a_key_named_like_a_wrappers_is_not_opened():
    check({"type": "string", "schema": AGE}, ["a"], [{"age": 3}])
    check({"minLength": 2, "parameters": AGE}, ["ab", 1], ["a"])


@pytest.mark.parametrize(
    "document",
    [
        {"name": "string", "age": "integer"},
        {"title": "string", "year": "int"},
        {"id": 7, "name": "Ann"},
        {"name": {"type": "string"}, "parameters": {"type": "array"}},
        {"text": {"type": "string"}},
        {"name": "p", "schema": {"age": "integer"}},
        {"name": "string", "x-guidance": {}},
        {"description": "Two.", "request": AGE, "reply": AGE},
        {"name": "string", "person": AGE},
        {"title": "Ages", "fields": ["age"]},
        DRAFT_7 | {"colour": 1},
    ],
    ids=spelled,
)
def test_a_document_without_keywords_is_refused(document):
    with pytest.raises(SchemaError, match=r'no JSON Schema keyword.*a schema looks like \{"type": "object"'):
        Schema(document)


@pytest.mark.parametrize(
    "document",
    [
        *({}, True, {"description": "string"}, {"title": "Any", "default": 1}, {"x-own": 1}, {"example": 1}),
        {"properties": {"propertes": {"const": {"typ": 1}, "examples": [{"typ": 1}], "x-a": {"typ": 1}}}},
        {"$ref": "#/components/schemas/a", "components": {"schemas": {"a": {"type": "string", "nullable": False}}}},
    ],
    ids=spelled,
)
def test_annotations_names_and_data_get_no_note(document):
    assert Schema(document).notes == []


@pytest.mark.parametrize(
    ("document", "note"),
    [
        ({"type": "object", "propertes": {}}, "'propertes' at #/propertes has no effect; did you mean 'properties'?"),
        ({"items": {"max_length": 1}}, "'max_length' at #/items/max_length has no effect; did you mean 'maxLength'?"),
        (
            {"anyOf": [{"min": 1}, {"min": 2}]},
            "'min' at #/anyOf/0/min and 1 more has no effect; did you mean 'minimum'?",
        ),
        ({"properties": {"a/b": {"colour": 1}}}, "'colour' at #/properties/a~1b/colour has no effect"),
        ({"$ref": "#/kept/a", "kept": {"a": {"colour": 1}}}, "'colour' at #/kept/a/colour has no effect"),
        (DRAFT_7 | {"type": "string", "colour": 1}, "'colour' at #/colour has no effect"),
        (DRAFT_7 | {"prefixItems": [{}]}, "'prefixItems' at #/prefixItems has no effect in draft 7"),
    ],
)
def test_an_unknown_keyword_gets_a_note(document, note):
    assert Schema(document).notes == [f"unknown keyword {note}"]


def test_notes_are_few_and_short_and_slips_come_first():
    notes = Schema({"type": "object", **{f"k{n}" * 500: 1 for n in range(20)}, "requird": []}).notes
    assert "did you mean 'required'?" in notes[0]
    assert notes[3:] == ["other unknown keywords without effect: 18"]
    assert max(map(len, notes)) < 250


@pytest.mark.parametrize(
    ("document", "valid", "invalid"),
    [
        ({"type": "integer", "minimum": 2}, 2, 1),
        ({"type": ["integer", "null"]}, 2, "a"),
        ({"type": "string", "enum": ["a"]}, "a", "b"),
        ({"const": "a"}, "a", "b"),
        ({"$ref": "#/$defs/age"}, {"age": 3}, {}),
        ({"type": "object", "allOf": [{"$ref": "#/$defs/age"}]}, {"age": 3}, {}),
        ({"anyOf": [{"type": "integer"}, {"type": "string"}]}, "a", []),
        ({"oneOf": [{"type": "integer", "nullable": True}, {"type": "string", "nullable": True}]}, "a", []),
        ({"not": {"type": ["null", "string"]}}, 2, "a"),
    ],
)
def test_nullable_allows_null_and_nothing_else(document, valid, invalid):
    document = {"type": "array", "items": document | {"nullable": True}, "$defs": {"age": AGE}}
    check(document, [[None, valid]], [[invalid], None])
    assert Schema(document).notes == []


def test_nullable_counts_behind_references_and_leaves_them_whole():
    schemas = {"a": {"allOf": [{"type": "integer"}], "nullable": True}}
    properties = {"a": {"$ref": "#/components/a"}, "b": {"$ref": "#/components/a/allOf/0"}}
    check({"properties": properties, "components": schemas}, [{"a": None, "b": 1}], [{"b": None}, {"a": "x"}])


def test_nullable_does_not_count_when_false_or_under_a_declared_draft():
    check({"type": "integer", "nullable": False}, [1], [None])
    check(declared := DRAFT_7 | {"type": "integer", "nullable": True}, [1], [None])
    assert 'add "null" to the type' in Schema(declared).notes[0]


def test_geminis_type_names_and_counts_are_read():
    document = {"type": "ARRAY", "minItems": "1", "items": {"type": "STRING", "enum": ["STRING"], "nullable": True}}
    check(document, [["STRING", None]], [[], ["string"]])


@pytest.mark.parametrize(
    ("document", "valid", "invalid"),
    [
        (AGE | {"description": None, "enum": None, "items": None}, [{"age": 1}], [{}]),
        ({"type": "object", "properties": [], "required": None}, [{}], [1]),
        ({"const": None, "title": None}, [None], [1]),
        (AGE | {"required": "age"}, [{"age": 1}], [{}]),
        (AGE | {"required": ["age", "age"]}, [{"age": 1}], [{}]),
        ({"properties": {"a": {"required": True}, "b": {"required": False}}}, [{"a": 1}], [{"b": 1}]),
        ({"properties": {"a": {}, "required": ["a"]}}, [{"a": 1}], [{}]),
        ({"type": "dict", "properties": {"a": "int", "b": {"type": "any"}}}, [{"a": 1, "b": []}], [{"a": "1"}, 1]),
        ({"type": "Optional[List[float]]"}, [None, [1.5]], [["a"], 1]),
        ({"type": "array", "items": "str", "uniqueItems": "false"}, [["a", "a"]], [[1]]),
        ({"minimum": "1.5", "maximum": "3"}, [2], [1, 4]),
        (DRAFT_7 | {"minimum": 1, "exclusiveMinimum": True}, [2], [1]),
        ({"items": {"$ref": "#/definitions/a"}, "$defs": {"a": AGE}}, [[{"age": 1}]], [[{}]]),
    ],
    ids=spelled,
)
def test_a_slip_with_one_meaning_is_read_that_way_with_a_note(document, valid, invalid):
    check(document, valid, invalid)
    assert Schema(document).notes[0].startswith("at #/")


@pytest.mark.parametrize(
    "document",
    [{"minimum": "low"}, {"enum": "a,b"}, {"properties": {"a": "the age"}}, {"properties": AGE}, {"required": [1]}],
    ids=spelled,
)
def test_a_slip_without_a_plain_meaning_is_refused(document):
    with pytest.raises(SchemaError, match="at #/"):
        Schema(document)
