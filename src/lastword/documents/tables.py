"""Write rows as CSV, XLSX or JSON lines. No text ever becomes a formula."""

from __future__ import annotations

import codecs
import csv
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

from lastword.core import exact_json
from lastword.core.errors import SetupError
from lastword.documents.rows import Column

Rows = Iterable[Mapping[str, Any]]
Writer = Callable[[BinaryIO, Sequence[Column], Rows], None]

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@－＝＋＠]")
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT, _MOST_DIGITS, _FIRST_YEAR = 1_048_576, 16_384, 32_767, 15, 1900
"""Excel's limits."""
_ZONE = re.compile(r"(?:[Zz]|[-+]\d\d:\d\d)\Z")


def writer_for(path: Path) -> Writer:
    writers = {".csv": write_csv, ".xlsx": _write_xlsx, ".jsonl": _write_jsonl}
    if not (writer := writers.get(path.suffix.lower())):
        raise SetupError(f"{path}: the table's name must end in .csv, .xlsx or .jsonl")
    if writer is _write_xlsx and not find_spec("openpyxl"):
        raise SetupError(
            f"{path}: XLSX needs the documents extra; in lastword's folder, run `sh scripts/install.sh documents` or "
            "`pip install '.[documents]'`"
        )
    return writer


def _as_text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else exact_json.dumps(value)


def write_csv(file: BinaryIO, columns: Sequence[Column], rows: Rows) -> None:
    def cell(value: Any) -> str:
        is_risky = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
        return f"'{value}" if is_risky else _as_text(value)

    table = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
    table.writerow(cell(column.name) for column in columns)
    table.writerows(map(cell, row.values()) for row in rows)


def _write_jsonl(file: BinaryIO, columns: Sequence[Column], rows: Rows) -> None:
    for row in rows:
        file.write(f"{exact_json.line(row)}\n".encode(errors="backslashreplace"))


def _write_xlsx(file: BinaryIO, columns: Sequence[Column], rows: Rows) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"

    def cell(value: Any, column: Column) -> Any:
        content, number_format = _typed(value, column)
        if isinstance(content, str) and len(content) > _LONGEST_TEXT:
            raise SetupError(f"a value of {column.name} is too long for a cell of XLSX; write CSV or JSONL")
        made = WriteOnlyCell(sheet, _NOT_IN_XML.sub("\ufffd", content) if isinstance(content, str) else content)
        if isinstance(content, str):
            made.data_type, made.quotePrefix = "s", bool(_FORMULA.match(content))
        elif number_format:
            made.number_format = number_format
        return made

    try:
        sheet.append([cell(column.name, Column("")) for column in columns])
        for number, row in enumerate(rows, 2):
            if number > _MOST_ROWS or len(columns) > _MOST_COLUMNS:
                raise SetupError("the table is too large for XLSX; write CSV or JSONL")
            sheet.append([cell(value, column) for value, column in zip(row.values(), columns, strict=True)])
    finally:  # Only this removes openpyxl's temporary copy of the sheet.
        book.save(file)


def _typed(value: Any, column: Column) -> tuple[Any, str]:
    """With a number format. What a spreadsheet would round or cannot count stays text."""
    if isinstance(value, str) and column.strings_are == "moments":
        return _moment(value)
    if isinstance(value, str) and not (column.strings_are == "numbers" and _NUMBER.fullmatch(value)):
        return value, ""
    if value is None or isinstance(value, bool):
        return value, ""
    if isinstance(value, list | dict):
        return _as_text(value), ""
    number = Decimal(str(value))
    is_exact = number.is_finite() and Decimal(f"{float(number):.{_MOST_DIGITS}g}") == number
    return float(number) if is_exact else _as_text(value), ""


def _moment(text: str) -> tuple[Any, str]:
    """A cell has no time zone, so its format shows the zone."""
    local = _ZONE.sub("", text)
    zone = f'" {text[len(local) :]}"' if local != text else ""
    with suppress(ValueError):
        if local[2:3] == ":":
            return time.fromisoformat(local), f"hh:mm:ss{zone}"
        if (day := date.fromisoformat(local[:10])).year >= _FIRST_YEAR:
            return (datetime.fromisoformat(local), f"yyyy-mm-dd hh:mm:ss{zone}") if local[10:] else (day, "yyyy-mm-dd")
    return text, ""
