"""`lastword inspect`: what the server would make of a model and a request. It loads no weights."""

from __future__ import annotations

import argparse
from contextlib import closing
from pathlib import Path

import tomli_w

from lastword.cli.files import read_json, read_text
from lastword.cli.flags.table import PREPARING
from lastword.cli.loading import option_defaults
from lastword.core.errors import RequestError, SetupError
from lastword.core.request import Presets
from lastword.engines.weightless import Weightless
from lastword.opening import Source, open_service
from lastword.service import Service
from lastword.turn.formats import TurnFormat
from lastword.turn.prompt.prompts import Prompter
from lastword.turn.standalone import stand_in_vocabulary
from lastword.wire.chat import ChatBody
from lastword.wire.fields import validated

FLAG_GROUPS = PREPARING
_TEMPLATE_SUFFIXES = (".jinja", ".jinja2", ".j2", ".txt")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="MODEL_OR_TEMPLATE", help="a GGUF file, a Jinja file, or with --table a folder of those"
    )
    parser.add_argument("request", nargs="?", metavar="REQUEST", help="a file with the JSON body of a chat request")
    parser.add_argument("--request", dest="request_flag", metavar="FILE", help="the same")
    parser.add_argument("--table", action="store_true", help="print a Markdown table of the templates in a folder")


def run(args: argparse.Namespace) -> int:
    if args.table:
        print(table(Path(args.source)))
        return 0
    with closing(_open(args)) as service:
        print(describe(service.prompter.format))
        if path := args.request or args.request_flag:
            _show_request(service, _read_body(path))
    return 0


def _open(args: argparse.Namespace) -> Service:
    source, template = Source(args.source), args.given.values.get("turn.template")
    if Path(args.source).suffix.lower() in _TEMPLATE_SUFFIXES:
        source, template = Source(), template or read_text(args.source)
    return open_service(
        source,
        Weightless(args.given.values.get("engine.context_size")),
        template=template,
        turn_format=args.given.values.get("turn.turn_format"),
        defaults=option_defaults(args.given),
        presets=Presets(**args.given.under("presets")),
    )


def _read_body(path: str) -> ChatBody:
    try:
        return validated(ChatBody, read_json(path))
    except RequestError as error:
        raise SetupError(f"{path}: {error}") from None


def _show_request(service: Service, body: ChatBody) -> None:
    request = body.request()
    task = service.prepare(request)[0].task
    prompt = service.prompt(request)
    print(f"\n# Prompt\n\n{prompt.text}{prompt.continued or ''}\n\n# Turn grammar\n\n{task.plan.lark}")
    for name, token in service.vocabulary.marker_ids.items():
        if f"<[{token}]>" in task.plan.lark:
            print(f"// <[{token}]> is {name}")
    if notes := [*task.notes, *body.notes()]:
        print("\n# Notes\n", *notes, sep="\n")


def describe(format: TurnFormat) -> str:
    """As TOML that `--turn-format` reads."""
    return tomli_w.dumps(format.model_dump(exclude_defaults=True)).rstrip("\n")


def table(folder: Path) -> str:
    rows = ["| Template | Format | Reasoning opens with | Arguments |", "|---|---|---|---|"]
    for path in sorted(folder.glob("*.[jJ][iI][nN][jJ][aA]"), key=lambda path: path.name.lower()):
        source = read_text(path)
        try:
            format = Prompter(source, stand_in_vocabulary(source)).format
        except SetupError:
            continue
        assert format.calls
        opener = "`{}`".format(format.reasoning.open[0].strip().replace("|", "\\|")) if format.reasoning else ""
        rows.append(f"| {path.stem} | {format.name} | {opener} | {format.calls.encoding} |")
    return "\n".join(rows)
