"""The `lastword` command."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from lastword import __version__
from lastword.core.errors import LastwordError, SetupError
from lastword.grammar.limits import RECURSION_LIMIT

_COMMANDS = {
    "serve": ("lastword.cli.serve", "serve a model over HTTP, in llama-server's place"),
    "run": ("lastword.cli.run", "answer one prompt"),
    "doctor": ("lastword.cli.doctor", "verify this machine and a model, with the flags of serve"),
    "extract": ("lastword.cli.extract", "make a table from a folder of documents"),
    "inspect": ("lastword.cli.inspect", "show a model's turn format, and a request's prompt and grammar"),
    "check": ("lastword.cli.check", "compile a JSON Schema and judge instances, with no model"),
    "bench": ("lastword.cli.bench", "time any OpenAI-compatible server"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def _read_command(parser: argparse.ArgumentParser, command: ModuleType, arguments: Sequence[str]) -> argparse.Namespace:
    """A command has its own arguments, and maybe some groups of the table's flags, which it finds in `given`."""
    command.add_arguments(parser)
    parser.set_defaults(run=command.run)
    if not (groups := getattr(command, "FLAG_GROUPS", None)):
        return parser.parse_args(arguments)

    from lastword.cli.flags import manual, reading

    if {"-h", "--help", "--usage"} & set(arguments):
        print(parser.format_help(), manual.help_text(groups), sep="\n")
        parser.exit()
    try:
        given = reading.read(arguments, os.environ, groups)
    except SetupError as error:
        parser.error(str(error))
    args, unknown = parser.parse_known_args(given.others, argparse.Namespace(given=given))
    if unknown:
        flag = next((each for each in unknown if each.startswith("-")), None)
        parser.error(reading.unknown_flag(flag, groups) if flag else f"unrecognized arguments: {' '.join(unknown)}")
    return args


def main(argv: Sequence[str] | None = None) -> int:
    try:
        try:
            return _run(sys.argv[1:] if argv is None else argv)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has all it wants. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _run(argv: Sequence[str]) -> int:
    if not sys.stderr.isatty():  # The hub's library would fill a log with its bars.
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    parser = _Parser(prog="lastword", description="A local LLM server whose finished answers are always valid.")
    parser.add_argument("--version", action="version", version=f"lastword {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    args = None
    for name, (module, summary) in _COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        if name in argv[:1]:  # Some take a while to import.
            args = _read_command(command, importlib.import_module(module), argv[1:])
    args = args or parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # JSON is UTF-8, whatever the locale says.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
    # After each pass the engine needs the interpreter back, and would wait 5 ms for a thread that compiles.
    sys.setswitchinterval(0.0005)
    try:
        status: int = args.run(args)
    except LastwordError as error:
        print(f"lastword: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status
