"""`lastword extract` and `Model.extract`, on real files and real models."""

import csv
import io
import json
import random
import subprocess
import time
from contextlib import suppress
from datetime import datetime
from email.message import EmailMessage
from pathlib import Path

import openpyxl
import pytest
from PIL import Image
from support.documents import docx, pdf, scanned_pdf
from support.ggufs import random_model, scripted
from support.projectors import random_projector
from support.servers import LASTWORD, closed
from support.tabled_models import chain, tabled

import lastword
from lastword.cli import main
from lastword.service import Service

QUOTE = {"x-quote": True}
BILL = closed(total={"type": "number"} | QUOTE, day={"type": "string", "format": "date"} | QUOTE)


@pytest.fixture(scope="module")
def quoter(tmp_path_factory):
    """It quotes an amount with a dollar sign and a date in November, and otherwise "N/A"."""
    table = chain('{"total', '": ', "0") | {"N": {"o": 0.9, "/": 0.1}, "o": {"v": 1}}
    table |= {quote: {"$": 0.6, "N": 0.4} for quote in ('"', ' "')}
    return tabled(tmp_path_factory.mktemp("model"), table)[0]


@pytest.fixture
def extract(quoter, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("bill.json").write_text(json.dumps(BILL))
    Path("in").mkdir()

    def call(flags, model=quoter):
        status = main(["extract", "-m", str(model), "-t", "1", "-c", "2048", *flags.split()])
        call.out, call.err = capsys.readouterr()
        return status

    return call


@pytest.fixture
def requests(monkeypatch):
    seen, prepare = [], Service.prepare
    monkeypatch.setattr(Service, "prepare", lambda service, request: seen.append(request) or prepare(service, request))
    return seen


def rows_of(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def bill(amount):
    return f"Dated November 18, 2009. Total: ${amount}"


def test_a_folder_becomes_a_table_and_a_bad_file_one_row(extract):
    pdf(Path("in/1.pdf"), ["Dated November 18, 2009", "Total: $1,234.56"])
    docx(Path("in/2.docx"), [bill("-45.99")])
    Path("in/3.pdf").write_bytes(b"%PDF-1.7 damaged")
    scanned_pdf(Path("in/4.pdf"), [bill("7.50")])
    Path("in/10.txt").write_text(bill("310.25"))
    assert extract("--schema bill.json -o in/t.xlsx in") == 1
    head, *rows = openpyxl.load_workbook("in/t.xlsx").active.values
    assert head == ("source", "total", "total.page", "day", "day.page", "review", "error")
    day = datetime(2009, 11, 18)
    assert [row[:5] for row in rows] == [
        ("in/1.pdf", 1234.56, 2, day, 1),
        ("in/2.docx", -45.99, 1, day, 1),
        ("in/3.pdf", None, None, None, None),
        ("in/4.pdf", None, None, None, None),
        ("in/10.txt", 310.25, 1, day, 1),
    ]
    assert [bool(row[6]) for row in rows] == [False, False, True, True, False]
    assert "needs a model that sees" in rows[3][6]
    assert extract.err.splitlines()[-1].startswith("lastword: 3 read, 0 done before, 2 failed; ")


def test_only_what_is_new_changed_or_failed_is_done_again(extract, requests, quoter, tmp_path):
    command = "--schema bill.json -o t.csv in"
    for name, text in {"a": bill("1.50"), "b": bill("2.50"), "c": "No amount, and no date."}.items():
        Path(f"in/{name}.txt").write_text(text)
    assert extract(command) == 1
    Path("in/b.txt").write_text(bill("3.50"))
    Path("in/0.txt").write_text(bill("4.50"))
    requests.clear()
    assert extract(command) == 1
    assert [request.messages[1].content[-4:] for request in requests] == ["4.50", "3.50", "ate."]
    assert [row["total"] for row in rows_of("t.csv")] == ["4.50", "1.50", "3.50", ""]
    Path("in/c.txt").unlink()
    other_model = tmp_path / "other.gguf"
    other_model.write_bytes(quoter.read_bytes())
    Path("less.json").write_text(json.dumps(closed(total=BILL["properties"]["total"])))
    for flags, done_before in [
        ("", 3),
        ("--review-below 0.9", 3),
        ("--prompt Go", 0),
        ("--schema less.json", 0),
        (f"-m {other_model}", 0),
        ("", 3),
    ]:
        assert extract(f"{command} {flags}") == 0
        assert f"{done_before} done before" in extract.err


def test_a_table_of_the_users_is_replaced_only_on_request(extract):
    command = "--schema bill.json -o t.csv in"
    Path("in/a.txt").write_text(bill("1.50"))
    Path("t.csv").write_text("mine")
    assert (extract(command), Path("t.csv").read_text(), Path("t.csv.resume").exists()) == (2, "mine", False)
    assert "did not write" in extract.err
    assert extract(f"{command} --overwrite") == 0
    Path("t.csv").write_text(edited := Path("t.csv").read_text().replace("1.50", "1.60"))
    assert (extract(command), Path("t.csv").read_text()) == (2, edited)
    assert "edited" in extract.err


def has_grown(log, since):
    with suppress(FileNotFoundError):
        return (status := log.stat()).st_mtime_ns > since and status.st_size > 40_000


def test_a_run_that_is_killed_again_and_again_ends_as_one_that_was_left_alone(extract, quoter):
    Path("in.csv").write_text("text\n" + "".join(f'"{bill(number + 0.25)}"\n' for number in range(150)))
    command = "--schema bill.json --column text in.csv -o"
    assert extract(f"{command} alone.csv") == 0
    pick, log = random.Random(0), Path("t.csv.resume-wal")
    for _ in range(3):
        began = time.time_ns()
        with subprocess.Popen(
            [*LASTWORD, "extract", "-m", quoter, "-t", "1", "-c", "2048", *command.split(), "t.csv"]
        ) as run:
            while run.poll() is None and not (has_grown(log, began)):
                time.sleep(0.005)
            time.sleep(pick.random() / 20)
            run.kill()
    assert extract(f"{command} t.csv") == 0
    assert " 0 done before" not in extract.err
    assert rows_of("t.csv") == rows_of("alone.csv")
    assert rows_of("t.csv")[149]["source"] == "in.csv:151"


def test_a_long_document_is_read_in_parts_that_need_invent_nothing(extract, requests):
    pages = ["The tide comes in, and the tide goes out. " * 8] * 20
    pages[0], pages[19] = "Dated November 18, 2009.", "Total: $99.50"
    Path("in/long.txt").write_text("\f".join(pages))
    assert extract("--schema bill.json --review-below 0 in") == 0
    assert extract.out.splitlines()[1] == "in/long.txt,99.50,20,2009-11-18,1,,"
    assert len(requests) > 3


def test_a_picture_that_the_model_cannot_see_is_an_error_beside_the_values_of_the_text(extract):
    message = EmailMessage()
    message.set_content(bill("7.50"))
    Image.new("RGB", (400, 400), "red").save(picture := io.BytesIO(), "PNG")
    message.add_attachment(picture.getvalue(), "image", "png", filename="scan.png")
    Path("in/a.eml").write_bytes(bytes(message))
    assert extract("--schema bill.json -o t.csv in") == 1
    [row] = rows_of("t.csv")
    assert (row["total"], row["error"][:14]) == ("7.50", "page 2: a scan")


def test_an_answer_that_the_limit_ends_keeps_its_values_and_says_so(extract, tmp_path):
    model = scripted(tmp_path, "plain", ['{"', "a", '": "', "la"], habit=" la")
    Path("a.json").write_text(json.dumps(closed(a="string")))
    Path("in/a.txt").write_text("Sing.")
    assert extract("--schema a.json -n 20 -o t.jsonl in", model) == 1
    row = json.loads(Path("t.jsonl").read_text())
    assert (row["a"].split()[0], row["review"]) == ("la", "a (closed)")
    assert "token limit" in row["error"]


@pytest.mark.parametrize("flags", ["", "--reasoning-format none"])
def test_a_model_may_think_before_its_row(extract, tmp_path, flags):
    model = scripted(
        tmp_path, "qwen3", ["<think>", "\n", "High water.", "\n", "</think>", "\n\n", '{"label": "', "flood", '"}']
    )
    Path("in/a.txt").write_text("The tide is in.")
    assert extract(f"--labels ebb,flood {flags} in", model) == 0
    assert extract.out.splitlines() == ["source,label,review,error", "in/a.txt,flood,,"]


def test_a_scan_goes_to_a_model_that_sees(extract, requests, tmp_path):
    model, projector = random_model(tmp_path, "qwen35", "qwen3.5"), random_projector(tmp_path, "qwen35")
    Path("a.json").write_text(json.dumps(closed(a={"enum": ["x", "y"], "type": "string"} | QUOTE)))
    scanned_pdf(Path("in/a.pdf"), [bill("7.50")])
    assert (
        extract(f"--mmproj {projector} --image-max-tokens 64 --reasoning off --schema a.json -o t.csv in", model) == 0
    )
    [row] = rows_of("t.csv")
    assert (row["a"] in "xy", row["a.page"], len(requests[0].images)) == (True, "1", 1)


CLASS = """
from __future__ import annotations
from datetime import date
from decimal import Decimal
from typing import Annotated
from pydantic import BaseModel, field_validator
from lastword import Quote

class Bill(BaseModel):
    total: Annotated[Decimal, Quote]
    day: Annotated[date, Quote]

    @field_validator("total")
    @classmethod
    def is_small(cls, total):
        assert total < 100, "too dear"
        return total
"""


def test_a_class_is_a_schema_and_has_the_last_check(extract):
    Path("json.py").write_text(CLASS)
    for amount in ("19.90", "250.50"):
        Path(f"in/{amount}.md").write_text(bill(amount))
    assert extract("--schema json.py:Bill -o t.csv in") == 1
    assert [(row["total"], "too dear" in row["error"]) for row in rows_of("t.csv")] == [
        ("19.90", False),
        ("250.50", True),
    ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("in", "either --schema or --labels"),
        ("--labels a in", "at least two"),
        ("--labels a,b", "no documents"),
        ("--labels a,b gone", "gone"),
        ("--labels a,b -o t.pdf in", "must end in"),
        ("--labels a,b -o gone/t.csv in", "no folder"),
        ("--labels a,b --review-below 50 in", "from 0 to 1"),
        ("--schema bill.json --rows /total in", "no list at"),
        ("--schema a.py in", "name the class"),
        ("--schema a.py:A in", "no such file"),
    ],
)
def test_a_fault_is_found_before_the_model_is_loaded(extract, flags, cause):
    Path("in/a.txt").write_text("Text.")
    assert extract(flags, "missing.gguf") == 2
    assert cause in extract.err


def test_python_does_the_same_with_a_trained_model(small_model, tmp_path):
    (reviews := tmp_path / "reviews.csv").write_text('id,text\n1,"I love it, it works perfectly!"\n2,\n')
    with lastword.Model(small_model, threads=1) as model:
        rows = model.extract(reviews, labels=["positive", "negative"], column="text", output=tmp_path / "t.csv")
    assert [(row["source"], row["label"], bool(row["error"])) for row in rows] == [
        (f"{reviews}:2", "positive", False),
        (f"{reviews}:3", None, True),
    ]
    assert [row["label"] for row in rows_of(tmp_path / "t.csv")] == ["positive", ""]
