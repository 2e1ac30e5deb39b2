"""The order of the report, and the flag that avoids each failure."""

from __future__ import annotations

import argparse
import logging
from collections.abc import Callable, Iterator
from functools import partial

from lastword.cli import serve
from lastword.cli.doctor import machine, requests
from lastword.cli.doctor.mechanisms import Mechanisms
from lastword.cli.doctor.report import Report
from lastword.cli.flags.reading import Given
from lastword.cli.loading import service_from_flags
from lastword.core.errors import LastwordError
from lastword.engines.local import LocalEngine
from lastword.service import Service

FLAG_GROUPS = serve.FLAG_GROUPS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (-m PATH | -hf USER/REPO[:QUANT]) [FLAG ...]"
    parser.epilog = "No port is opened. The exit status is 0 if all that applies passes, 1 if not, and 2 on an error."


def run(args: argparse.Namespace) -> int:
    given: Given = args.given
    if given.under("action"):  # --version and --list-devices print, and serve nothing.
        return serve.run(args)
    report = Report(logging.DEBUG if given.values.get("log.verbosity", 0) >= 4 else logging.WARNING)
    for line in machine.before_loading(given):
        report.say(*line)
    # A default grammar or stop string would apply to the checks' own texts.
    given.values = {place: value for place, value in given.values.items() if not place.startswith("presets.")}
    with report.listening():
        report.begin("model")
        try:
            opened = service_from_flags(given)
        except LastwordError as error:
            report.say("model", f"ERROR: {error}")
            return 2
        with opened as service:
            _examine(service, given, report)
    report.say("result", f"FAILED: {', '.join(report.failed)}" if report.failed else "all that applies has passed")
    return int(bool(report.failed))


def _examine(service: Service, given: Given, report: Report) -> None:
    engine = service.engine
    turn = f", turn format {service.prompter.format.name}" if engine.facts.generates else ""
    report.say("model", f"{engine.facts.name}, {engine.context_size} tokens of context{turn}")
    for line in (*machine.after_loading(engine, report.heard), *(("note", remark) for remark in given.remarks)):
        report.say(*line)
    for name, work, flag in _checks(service, report):
        if engine.failure and report.failed:
            report.say(name, "not run, since the engine has stopped")
        else:
            report.check(name, work, flag)


def _checks(service: Service, report: Report) -> Iterator[tuple[str, Callable[[], str], str | None]]:
    engine, mechanisms = service.engine, Mechanisms(service)
    on_cpu = "-dev none" if machine.uses_a_gpu(report.heard) else None
    yield "schema", partial(requests.schema, service), on_cpu
    yield "call", partial(requests.call, service), on_cpu
    yield "image", partial(requests.image, service), "--no-mmproj"
    if engine.facts.embedder:
        yield "embedding", partial(requests.embedding, service, engine.facts.embedder), on_cpu
    yield "cold run", mechanisms.cold_run, on_cpu
    yield "drafts", mechanisms.drafts, "--draft-max 0"
    yield "reused prefix", mechanisms.reused_prefix, "--no-cache-prompt"
    yield "checkpoint", mechanisms.checkpoint, "--cache-ram 0"
    # On its request's slot, a branch goes back by a cut, which nothing turns off, or by a checkpoint.
    restores = isinstance(engine, LocalEngine) and not engine.abilities.cuttable and "checkpoint" in report.failed
    inline = "--cache-ram 0" if restores else on_cpu
    yield "branch", mechanisms.branch, "--scratch-sequences 0" if engine.has_cheap_branches else inline
    yield "mixed batch", mechanisms.mixed_batch, "-np 1"
    yield "speed", partial(requests.speed, service, mechanisms.size), on_cpu
