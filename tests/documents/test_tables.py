"""From results to columns, cells and files, and the record beside them."""

import csv
import io
import sqlite3
from contextlib import closing
from datetime import datetime, time
from pathlib import Path

import openpyxl
import pytest
from support.servers import closed

from lastword.core import exact_json
from lastword.core.errors import SetupError
from lastword.documents.findings import Found, Result
from lastword.documents.record import Record
from lastword.documents.rows import Column, Layout
from lastword.documents.tables import writer_for
from lastword.schema.source import Schema
from lastword.schema.syntax import json_syntax
from lastword.schema.writer import compile_schema

QUOTE = {"type": "string", "x-quote": True}
INVOICE = closed(seller=closed(name=QUOTE), lines={"type": "array", "items": closed(item=QUOTE, n="integer")})
LINES = [{"item": Found("nut", 1), "n": Found(4, p=0.2)}, {"item": Found("bolt", 2), "n": Found(7, doubt="overruled")}]


def table(schema, tree, rows=None):
    layout = Layout(compile_schema(Schema(schema), json_syntax("spaced", schema), True).root, rows, 0.5, True)
    layout.survey([Result(tree)])
    return [{key: value for key, value in row.items() if key != "error"} for row in layout.rows("a.pdf", Result(tree))]


def test_a_list_is_one_cell_or_gives_the_rows():
    tree = {"seller": {"name": Found("Tide Ltd", 1, 0.9)}, "lines": LINES}
    shared = {"source": "a.pdf", "seller.name": "Tide Ltd", "seller.name.page": 1}
    items = [{"item": "nut", "n": 4}, {"item": "bolt", "n": 7}]
    review = "lines.0.n (unsure); lines.1.n (overruled)"
    assert table(INVOICE, tree) == [shared | {"lines": items, "lines.page": [1, 2], "review": review}]
    assert table(INVOICE, tree, "/lines") == [
        shared | {"lines.item": "nut", "lines.item.page": 1, "lines.n": 4, "review": "lines.n (unsure)"},
        shared | {"lines.item": "bolt", "lines.item.page": 2, "lines.n": 7, "review": "lines.n (overruled)"},
    ]
    [only] = table(INVOICE, tree | {"lines": []}, "lines")
    assert (only["seller.name"], only["lines.item"]) == ("Tide Ltd", None)


@pytest.mark.parametrize("pointer", ["/seller", "/line", "/lines/0", "/"])
def test_rows_need_a_list(pointer):
    with pytest.raises(SetupError, match="no list at"):
        table(INVOICE, None, pointer)


def test_keys_that_collide_lose_nothing():
    schema = closed(source=QUOTE, a=closed(b="integer"), **{"a.b": "integer", "source_.page": "integer"})
    tree = {"source": Found("x", 3), "a": {"b": Found(1)}, "a.b": Found(2), "source_.page": Found(4)}
    names = ["source", "source_", "source_.page_", "a.b", "a.b_", "source_.page", "review"]
    assert table(schema, tree) == [dict(zip(names, ["a.pdf", "x", 3, 1, 2, 4, None], strict=True))]


@pytest.mark.parametrize(
    ("schema", "tree", "cells"),
    [
        ({"type": "object"}, {"a": {"b": Found(1)}}, [{"a.b": 1}]),
        ({"type": "integer"}, Found(1), [{"value": 1}]),
        ({"type": "array", "items": closed(a="integer")}, [{"a": Found(1)}, {"a": Found(2)}], [{"a": 1}, {"a": 2}]),
        (closed(a=closed(b="integer") | {"type": ["object", "null"]}), {"a": Found(None)}, [{"a.b": None}]),
        (
            {"type": "object", "properties": {"n": {"type": "integer"}, "next": {"$ref": "#"}}},
            {"next": {"n": Found(2)}},
            [{"n": None, "next.n": 2}],
        ),
    ],
)
def test_any_schema_has_columns(schema, tree, cells):
    assert table(schema, tree) == [{"source": "a.pdf"} | each | {"review": None} for each in cells]


def written(ending, value, kind="text", name="a"):
    writer_for(Path(f"t{ending}"))(file := io.BytesIO(), [Column(name, kind)], [{name: value}])
    file.seek(0)
    return file


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "＝1", '=HYPERLINK("x","y")', "\r=1"]
)
def test_no_text_becomes_a_formula(text):
    assert (
        list(csv.reader(io.TextIOWrapper(written(".csv", text, name=text), "utf-8", newline=""))) == [[f"'{text}"]] * 2
    )
    cells = [cell for [cell] in openpyxl.load_workbook(written(".xlsx", text, name=text)).active]
    assert [(cell.value.strip(), cell.data_type) for cell in cells] == [(text.strip(), "s")] * 2
    assert exact_json.loads(written(".jsonl", text).read().decode()) == {"a": text}


@pytest.mark.parametrize(
    ("value", "kind", "in_csv", "in_xlsx"),
    [
        (exact_json.Digits("-19.90"), "text", "-19.90", -19.9),
        ("-45.99", "numbers", "-45.99", -45.99),
        ("007", "text", "007", "007"),
        (12345678901234567890, "text", "12345678901234567890", "12345678901234567890"),
        (True, "text", "true", True),
        ("2009-11-18", "moments", "2009-11-18", datetime(2009, 11, 18)),
        ("2009-11-18T10:00:00+02:00", "moments", "2009-11-18T10:00:00+02:00", datetime(2009, 11, 18, 10)),
        ("10:30:00Z", "moments", "10:30:00Z", time(10, 30)),
        ("1789-07-14", "moments", "1789-07-14", "1789-07-14"),
        ("2009-11-18", "text", "2009-11-18", "2009-11-18"),
        ("#N/A", "text", "#N/A", "#N/A"),
        ("a\x01\udce9", "text", "a\x01\\udce9", "a\ufffd\ufffd"),
        (["é", 1], "text", '["é", 1]', '["é", 1]'),
    ],
)
def test_numbers_and_dates_are_typed_and_lose_nothing(value, kind, in_csv, in_xlsx):
    assert list(csv.reader(io.TextIOWrapper(written(".csv", value, kind), "utf-8")))[1] == [in_csv]
    cell = openpyxl.load_workbook(written(".xlsx", value, kind)).active["A2"]
    assert (cell.value, cell.data_type == "s") == (in_xlsx, isinstance(in_xlsx, str))
    assert ("+02:00" in cell.number_format) == ("+02:00" in in_csv)


def test_a_text_that_a_cell_cannot_hold_is_not_cut():
    with pytest.raises(SetupError, match="too long for a cell"):
        written(".xlsx", "x" * 40_000)


VERSION_1 = """
    CREATE TABLE results (job TEXT, document TEXT, result TEXT NOT NULL, PRIMARY KEY (job, document));
    CREATE TABLE written (digest TEXT PRIMARY KEY);
    INSERT INTO results VALUES ('j', 'd', '{"tree": {"members": {"a": [{"value": 19.90, "page": 2, "p": 0.5,
        "doubt": "closed"}]}}, "error": "", "doubt": ""}');
    PRAGMA application_id = 1819764088;
    PRAGMA user_version = 1;
"""


def record_of(folder, script):
    with closing(sqlite3.connect(folder / "t.csv.resume")) as database:
        database.executescript(script)
    return closing(Record(folder / "t.csv", overwrite=False))


def test_a_record_of_version_1_opens_whole(tmp_path):
    with record_of(tmp_path, VERSION_1) as record:
        assert [record.reuse(0, "a.pdf", job, "d") for job in ("other", "j")] == [False, True]
        assert list(record.results()) == [
            ("a.pdf", Result({"a": [Found(exact_json.Digits("19.90"), 2, 0.5, "closed")]}))
        ]
        with pytest.raises(SetupError, match="another run"):
            Record(tmp_path / "t.csv", overwrite=False)


@pytest.mark.parametrize(
    ("script", "cause"),
    [(VERSION_1 + "PRAGMA user_version = 2;", "a later lastword"), ("CREATE TABLE a (b)", "not a record")],
)
def test_another_record_is_refused_and_left_alone(tmp_path, script, cause):
    with pytest.raises(SetupError, match=cause):
        record_of(tmp_path, script)


def test_a_table_that_is_edited_during_a_run_stays(tmp_path):
    with closing(Record(table := tmp_path / "t.csv", overwrite=False)) as record:
        record.write_table(lambda file: file.write(b"ours"))
        table.write_text("theirs")
        with pytest.raises(SetupError, match="edited"):
            record.write_table(lambda file: file.write(b"new"))
    assert (table.read_text(), sorted(path.name for path in tmp_path.iterdir())) == (
        "theirs",
        ["t.csv", "t.csv.resume"],
    )
