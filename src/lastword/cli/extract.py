"""`lastword extract`: documents in, and a table out."""

from __future__ import annotations

import argparse
import csv
import importlib.util
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from tqdm import tqdm

from lastword.cli.files import read_json
from lastword.cli.flags.table import RUNNING
from lastword.cli.loading import list_devices, service_with_remarks
from lastword.core.errors import SetupError
from lastword.documents.tables import write_csv
from lastword.library.extraction import REVIEW_BELOW, Extraction, Outcome

FLAG_GROUPS = RUNNING


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 0 if all were read, 1 if a document failed, and 2 on an error."
    add = parser.add_argument
    add("inputs", nargs="*", metavar="PATH", help="files, and folders to search")
    add("-o", "--output", metavar="FILE", help="a .csv, .xlsx or .jsonl file (default: CSV on standard output)")
    add("--schema", metavar="FILE", help="a JSON Schema, or FILE.py:CLASS")
    add("--labels", metavar="A,B,C", help="classify, in place of a schema")
    add("--prompt", default="", metavar="TEXT", help="an instruction for the model")
    add("--column", metavar="NAME", help="each row of a CSV or XLSX file is a document, with its text in this column")
    add("--rows", metavar="POINTER", help="a row for each item of this list, such as /lines")
    add("--review-below", type=float, metavar="P", help=f"review less likely values (default: {REVIEW_BELOW})")
    add("--overwrite", action="store_true", help="replace a table that lastword did not write, or that was edited")


def run(args: argparse.Namespace) -> int:
    if "action.list_devices" in args.given.values:
        return list_devices(args.given)
    if not args.inputs:
        raise SetupError("there are no documents: name files or folders")
    if (args.schema is None) == (args.labels is None):
        raise SetupError("give either --schema or --labels")
    extraction = Extraction(
        args.inputs,
        None if args.schema is None else _schema(args.schema),
        output=args.output,
        prompt=args.prompt,
        labels=[label.strip() for label in next(csv.reader([args.labels or ""], skipinitialspace=True))],
        column=args.column,
        rows=args.rows,
        review_below=args.review_below,
        overwrite=args.overwrite,
    )
    outcomes = Counter[Outcome]()
    with closing(extraction), service_with_remarks(args.given) as service:
        for note in extraction.schema.notes:
            print(f"lastword: {args.schema}: {note}", file=sys.stderr)
        total = sum(1 for _ in extraction.documents()) if sys.stderr.isatty() else None
        with tqdm(total=total, unit=" documents", disable=None, leave=False) as bar:
            extraction.run(service, lambda outcome: (outcomes.update([outcome]), bar.update()))
        if not args.output:
            write_csv(sys.stdout.buffer, extraction.layout.columns, extraction.rows())
            sys.stdout.flush()
        rows = Counter(bool(row["review"]) for row in extraction.rows())
    print(
        f"lastword: {outcomes['read']} read, {outcomes['done before']} done before, {outcomes['failed']} failed; "
        f"{rows[True]} of {rows.total()} rows to review",
        file=sys.stderr,
    )
    return int(outcomes["failed"] > 0)


def _schema(given: str) -> Any:
    file, _, name = given.rpartition(":")
    if given.endswith(".py"):
        raise SetupError(f"--schema: name the class too, as in {given}:Invoice")
    if not file.endswith(".py"):
        return read_json(given)
    if not Path(file).is_file():
        raise SetupError(f"{file}: no such file")
    sys.path.append(str(Path(file).parent))  # For the modules beside it.
    spec = importlib.util.spec_from_file_location("_lastword_schema", file)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)  # Pydantic looks annotations up there.
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise SetupError(f"{file}: {type(error).__name__}: {error}") from None
    if not hasattr(module, name):
        raise SetupError(f"{file}: it defines no {name}")
    return getattr(module, name)
