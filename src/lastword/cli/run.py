"""`lastword run`: the answer goes to standard output, and the reasoning to standard error."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from lastword.cli.files import read_json, read_text
from lastword.cli.flags.table import RUNNING
from lastword.cli.jsonl import answer_lines, open_lines
from lastword.cli.loading import list_devices, service_with_remarks
from lastword.core.errors import SetupError
from lastword.core.events import Content, Finished, Reasoning
from lastword.core.request import Constraint, Gbnf, JsonSchema, Message, Regex, Request
from lastword.library.keywords import with_images
from lastword.runs import BlockingRun
from lastword.service import Service

FLAG_GROUPS = RUNNING


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 0 if all finished, 1 if an answer was cut or a line failed, and 2 on an error."
    add = parser.add_mutually_exclusive_group().add_argument
    add("prompt", nargs="?", metavar="PROMPT", help="default: standard input")
    add("--jsonl", metavar="FILE", help='answer each line, such as {"id": 1, "prompt": "..."}; - is standard input')
    parser.add_argument("-sys", "--system", "--system-prompt", metavar="TEXT", help="a system message")
    parser.add_argument("--image", action="append", default=[], metavar="FILE", help="show an image; may be repeated")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--schema", metavar="FILE", help="a JSON Schema for the answer")
    add("--grammar", metavar="FILE", help="a GBNF grammar for the answer")
    add("--regex", metavar="PATTERN", help="a pattern for the whole answer")


def run(args: argparse.Namespace) -> int:
    if "action.list_devices" in args.given.values:
        return list_devices(args.given)
    system = (Message("system", _valid(args.system)),) if args.system else ()
    shared = Request(messages=system, constraint=_constraint(args))
    if args.jsonl is not None:
        with open_lines(args.jsonl) as file, service_with_remarks(args.given) as service:
            return answer_lines(service, file, shared, args.image)
    messages = with_images((*system, Message("user", _prompt(args))), args.image, "--image")
    with service_with_remarks(args.given) as service:
        return _answer(service, replace(shared, messages=messages, stream=True))


def _answer(service: Service, request: Request) -> int:
    thinking = False
    for event in BlockingRun(service, service.prepare(request)).events():
        if thinking and not isinstance(event, Reasoning):
            print(file=sys.stderr)
        thinking = isinstance(event, Reasoning)
        if isinstance(event, Reasoning | Content):
            print(event.text, end="", file=sys.stderr if thinking else sys.stdout, flush=True)
    assert isinstance(event, Finished)
    print(flush=True)
    shortened = event.reason == "length"
    notes = list(event.notes)
    if shortened and event.answer_closed:
        notes.append("the token limit closed the answer early")
    elif shortened:
        notes.append("the token limit cut the answer")
    for each in event.fields or ():
        print(json.dumps(each.as_json(), ensure_ascii=False), file=sys.stderr)
    for note in notes:
        print(f"lastword: {note}", file=sys.stderr)
    return int(shortened)


def _constraint(args: argparse.Namespace) -> Constraint | None:
    if args.schema is not None:
        return JsonSchema(read_json(args.schema), args.schema)
    if args.grammar is not None:
        return Gbnf(read_text(args.grammar), field=args.grammar)
    return None if args.regex is None else Regex(_valid(args.regex), "--regex")


def _prompt(args: argparse.Namespace) -> str:
    if args.prompt not in (None, "-"):
        _refuse_file_name(args.prompt)
        return _valid(args.prompt)
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SetupError("standard input is not UTF-8 text") from None
    if not text.strip():
        raise SetupError("there is no prompt: give one as an argument or on standard input")
    return text.replace("\r\n", "\n").rstrip("\n")


def _refuse_file_name(prompt: str) -> None:
    """The model would see only the name, and invent an answer. A plain word is a prompt, whatever files there are."""
    if ("." in prompt or os.sep in prompt) and os.access(prompt, os.F_OK) and not Path(prompt).is_dir():
        name = shlex.quote(_valid(prompt))
        raise SetupError(
            f"{name} is a file, not a prompt; use `lastword extract`, or pass its text on standard input: "
            f"lastword run ... < {name}"
        )


def _valid(argument: str) -> str:
    """Bytes of an argument that are not UTF-8 arrive as surrogates."""
    return argument.encode(errors="replace").decode()
