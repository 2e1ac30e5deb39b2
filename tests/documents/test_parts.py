"""Long documents: parts, their schema, and the merging of their answers."""

import json
import random
from itertools import pairwise

import jsonschema
import pytest
from support.servers import closed

from lastword.core.events import Field, Source
from lastword.documents.document import Page
from lastword.documents.findings import leaves, plain, tree_of
from lastword.documents.merging import merged
from lastword.documents.part_schemas import allowing_gaps
from lastword.documents.parts import Part, split, whole_parts
from lastword.schema.source import Schema
from lastword.schema.syntax import json_syntax
from lastword.schema.writer import compile_schema


def count(text):
    return len(text) // 3 + 1


def root_of(document):
    return compile_schema(Schema(document), json_syntax("spaced", document), True).root


@pytest.mark.parametrize("seed", range(30))
def test_parts_fit_lose_nothing_and_know_their_pages(seed):
    pick = random.Random(seed)
    gaps = pick.choice([[" ", "\n", "\n\n", ". "], [" "], [""]])
    words = [
        [f"<{page}>" + "é" * pick.randrange(9) + pick.choice(gaps) for _ in range(pick.randrange(1, 300))]
        for page in range(1, 9)
    ]
    [whole] = whole_parts([Page(number, "".join(each)) for number, each in enumerate(words, 1)])
    most = pick.choice([64, 200, 1000])
    parts = split(whole, most, count)
    assert "".join(part.text[part.overlap :] for part in parts) == whole.text
    assert all(count(part.text) <= most for part in parts)
    for before, part in pairwise(parts):
        assert part.overlap
        assert before.text.endswith(part.text[: part.overlap])
    for part in parts:
        starts = [index for index in range(len(part.text) - 1) if part.text[index] == "<"]
        assert all(part.page_at(index) == int(part.text[index + 1]) for index in starts)


def test_a_scan_is_a_part_of_its_own():
    pages = [Page(1, "a"), Page(2, "b"), Page(3, image=bytes), Page(5, "c")]
    assert [(part.text, part.page_at(0), bool(part.image)) for part in whole_parts(pages)] == [
        ("a\n\nb", 1, False),
        ("", 3, True),
        ("c", 5, False),
    ]


ADDRESS = {"$defs": {"address": closed(town="string")}}


@pytest.mark.parametrize(
    ("schema", "gap", "still_wrong"),
    [
        (closed(a="number"), {"a": None}, {"a": "x"}),
        (closed(a={"enum": ["x"]}), {"a": None}, {"a": "y"}),
        (closed(a={"type": "array", "minItems": 2}), {"a": []}, {"a": 1}),
        (closed(a={"$ref": "#/$defs/address"}) | ADDRESS, {"a": {"town": None}}, {"a": {}}),
        (
            closed(a=closed(b="integer"), c={"$ref": "#/properties/a/properties/b"}),
            {"a": None, "c": None},
            {"a": None, "c": ""},
        ),
        ({"oneOf": [closed(a="string"), closed(a="integer")]}, {"a": None}, {"a": []}),
    ],
)
def test_a_part_may_lack_what_the_document_must_have(schema, gap, still_wrong):
    before = json.dumps(schema)
    relaxed = jsonschema.Draft202012Validator(allowing_gaps(schema))
    assert (relaxed.is_valid(gap), relaxed.is_valid(still_wrong)) == (True, False)
    assert json.dumps(schema) == before


def merge(schema, *answers):
    """Each answer is a part's text with `|` after its overlap, its value, and its fields' `p` by pointer."""
    root, trees = root_of(schema), []
    for page, (text, value, *odds) in enumerate(answers, 1):
        part = Part(text.replace("|", ""), [(0, page)], max(text.find("|"), 0))
        fields = {pointer: Field(0, None, pointer, p, source=Source(1, 0, 0)) for pointer, p in dict(*odds).items()}
        trees.append((part, tree_of(value, fields, part, root)))
    tree = merged(trees, root)
    return plain(tree), {path: found.doubt for path, found in leaves(tree) if found.doubt}


def test_each_value_comes_from_the_part_that_has_it():
    schema = closed(a="string", b=closed(c="number"), d="string", e={"type": ["string", "null"]})
    empty = dict.fromkeys("abde")
    value, doubts = merge(
        schema, ("", empty | {"a": "x"}), ("", empty | {"a": "N/A", "b": {"c": 1}}), ("", empty | {"a": "X"})
    )
    assert (value, doubts) == ({"a": "x", "b": {"c": 1}, "d": None, "e": None}, {("d",): "not found"})


def test_parts_that_disagree_give_the_likeliest_value_and_name_the_rest():
    answers = [("", {"a": a}, {"/a": p}) for a, p in [(1, 0.4), (2.5, 0.9), (1, 0.6)]]
    assert merge(closed(a="number"), *answers) == ({"a": 2.5}, {("a",): "other parts give 1 on page 3"})
    assert merge(closed(a={"enum": [1, 2.5]}), *answers)[0] == {"a": 1}


def line(name, n=None):
    return {"name": name, "n": n}


@pytest.mark.parametrize(
    ("answers", "items"),
    [
        ([("nut bolt", ["nut", "bolt"]), ("bolt |pin", ["bolt", "pin"])], ["nut", "bolt", "pin"]),
        ([("nut bolt", ["nut", "bolt"]), ("bolt |nut", ["bolt", "nut"])], ["nut", "bolt", "nut"]),
        ([("bolt", ["bolt"]), ("bolt |bolt", ["bolt", "bolt"])], ["bolt", "bolt"]),
        ([("nut nut", ["nut", "nut"]), ("nut nut |pin", ["nut", "nut", "pin"])], ["nut", "nut", "pin"]),
        ([("nut bolt", ["nut"]), ("bolt |pin", ["bolt", "pin"])], ["nut", "bolt", "pin"]),
        ([("a", ["tools"]), ("a|b", []), ("b|c", ["tools", "metal"])], ["tools", "metal"]),
        ([("1 2", [1, 2]), ("2| 3 2", [2, 3, 2])], [1, 2, 3, 2]),
        (
            [("nut 4 bolt", [line("nut", 4), line("bolt")]), ("bolt| 7", [line("bolt", 7)])],
            [line("nut", 4), line("bolt", 7)],
        ),
        (
            [("bolt 7", [line("bolt", 7)]), ("7| bolt 8", [line("bolt", 8), line(None)])],
            [line("bolt", 7), line("bolt", 8)],
        ),
    ],
)
def test_lists_are_joined_without_the_duplicates_of_the_overlap_alone(answers, items):
    assert merge({"type": "array"}, *answers) == (items, {})
