"""From the router's flags, its preset and the models on disk to each model's own flags."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lastword.cli.credentials import VARIABLES as KEY_VARIABLES
from lastword.cli.flags import reading
from lastword.cli.flags.reading import Given
from lastword.cli.flags.table import SERVING, Flag, all_flags
from lastword.cli.routing.presets import Option, Section, option, read_sections
from lastword.core.errors import SetupError
from lastword.models import stock
from lastword.models.stock import Stocked
from lastword.router.catalogue import Catalogue, Entry

_LOG = logging.getLogger(__name__)
_ROUTER_ONLY = (
    *("address.", "keys.", "tls.", "router.", "action.", "log.file", "log.is_json"),
    *("policy.prefix", "policy.has_playground", "policy.origins", "policy.cors_", "policy.hosts"),
)
_ONE_MODEL_ONLY = ("source.", "names.", "projection.path")
_SECRETS = {"hub.token": "HF_TOKEN", "remote.key": "LASTWORD_ENGINE_KEY"}
"""They reach a child in its environment, which `ps` and /models do not show."""


class _Found(NamedTuple):
    source: str
    files: Stocked


def one_model(given: Given) -> Catalogue:
    """For -m with --sleep-idle-seconds."""
    said = given.under("source")
    names = given.values.get("names.aliases") or [said.get("repo") or Path(said.get("path", "")).name]
    environment = _environment(_ROUTER_ONLY)
    entry = _entry(names[0], _passed_on(given, _ROUTER_ONLY), environment, {}, None, is_named=False)
    return Catalogue([entry], takes_any_name=True)


def all_models(given: Given) -> Catalogue:
    """From the lowest precedence to the highest: `[*]`, the model's files, its section, and the command line."""
    found = {name: _Found("cache", files) for name, files in stock.in_cache()}
    if folder := given.values.get("router.folder"):
        found |= {name: _Found("models_dir", files) for name, files in stock.in_folder(folder)}
    sections = read_sections(preset) if (preset := given.values.get("router.preset")) else {}
    for section in sections.values():
        if kept := [each.name for each in section.options if each.flag.sets.startswith(_ROUTER_ONLY)]:
            _LOG.warning("%s: %s: no effect in a preset; give it to the router itself", section.place, ", ".join(kept))
        section.options = [each for each in section.options if each.name not in kept]
    for place, origin in given.origins.items():
        if place.startswith(_ONE_MODEL_ONLY):
            _LOG.warning("%s: no effect on a router; put it into one model's section of --models-preset", origin)
    return Catalogue(_entries(given, found, sections.pop("*", Section()), sections))


def _entries(given: Given, found: dict[str, _Found], shared: Section, sections: dict[str, Section]) -> Iterator[Entry]:
    flags, environment = _passed_on(given, _ROUTER_ONLY + _ONE_MODEL_ONLY), _environment(_ROUTER_ONLY + _ONE_MODEL_ONLY)
    hidden = {
        _as_cached(each.text or "")
        for section in sections.values()
        for each in section.options
        if each.subject in ("source.repo", "draft_source.repo") and (shared.own | section.own).get("dedup-cache-models")
    }
    for name in sections:
        if name not in found and (cached := _as_cached(name)) in found and cached not in sections:
            found[name] = found.pop(cached)
    for name in {*found, *sections}:
        files, section = found.get(name), sections.get(name, Section())
        if name not in sections and files and files.source == "cache" and hidden & {name, name.partition(":")[0]}:
            continue
        said = {each.subject for each in section.options}
        if "source.repo" in said or ("source.path" in said and files and files.source == "cache"):
            files = None
        own = _of_files(name, files, _merged(shared.options, section.options, flags)) if files else []
        options = _merged(shared.options, own, section.options, flags)
        if not _read(options, {}).under("source"):
            _LOG.warning("%s: [%s] is left out: no model has that name, and it has no `model`", section.place, name)
            continue
        source = "preset" if name in sections or not files else files.source
        yield _entry(name, options, environment, shared.own | section.own, files, source=source)


def _as_cached(name: str) -> str:
    repo, has_tag, tag = name.rpartition(":")
    return f"{repo}:{stock.quant_tag(tag)}" if has_tag else name


def _of_files(name: str, found: _Found, others: Sequence[Option]) -> list[Option]:
    if found.source == "cache":
        return [option("hf-repo", name), option("offline", "on")]
    files, said = found.files, _read(others, {})
    options = [option("model", str(files.path))]
    options += [option("mmproj", str(files.projector))] if files.projector else []
    kinds = said.values.get("drafting.kinds")
    heads = [file for kind, file in files.heads.items() if not kinds or any(kind in each for each in kinds)]
    return options + ([option("model-draft", str(heads[0]))] if heads and not said.under("draft_source") else [])


def _merged(*levels: Sequence[Option]) -> list[Option]:
    options: list[Option] = []
    for level in levels:
        replaced = {each.subject for each in level}
        options = [*(each for each in options if each.subject not in replaced), *level]
    return options


def _passed_on(given: Given, but_for: tuple[str, ...]) -> list[Option]:
    return [Option(flag, text) for flag, _, text in given.said if flag.sets and not flag.sets.startswith(but_for)]


def _environment(but_for: tuple[str, ...]) -> dict[str, str]:
    kept: list[Flag] = [flag for flag in all_flags() if flag.sets.startswith(but_for)]
    names = {*KEY_VARIABLES, *(name for flag in kept for name in flag.variables)}
    names |= set(map(reading.negative_of, names))
    return {name: value for name, value in os.environ.items() if name not in names}


def _read(options: Sequence[Option], environment: dict[str, str]) -> Given:
    return reading.read([word for each in options for word in each.words], environment, SERVING)


def _as_item(name: str) -> str:
    """A flag's list is read as CSV."""
    return '"' + name.replace('"', '""') + '"' if "," in name or '"' in name else name


def _entry(
    name: str,
    options: list[Option],
    environment: dict[str, str],
    own: dict[str, Any],
    found: _Found | None,
    source: str = "preset",
    is_named: bool = True,
) -> Entry:
    try:
        values = _read(options, environment).values
    except SetupError as error:
        raise SetupError(f"{name}: {error}") from None
    aliases = values.get("names.aliases", ())
    passed = [each for each in options if each.subject not in (*_SECRETS, "sleep.seconds")]
    naming = [option("alias", _as_item(name))] if is_named else []  # Replies carry the first name.
    path = Path(values["source.path"]).expanduser() if "source.path" in values else found and found.files.path
    path = path if path and path.exists() else None
    projector = values.get("projection.path") or (found and found.files.projector)
    return Entry(
        name,
        [word for each in (*naming, *passed) for word in each.words],
        environment | {variable: values[place] for place, variable in _SECRETS.items() if place in values},
        aliases=aliases,
        tags=values.get("policy.tags", ()),
        source=source,
        path=str(path or ""),
        size=stock.size_of(path) if path else 0,
        modified=path.stat().st_mtime if path else 0,
        sees=bool(projector) and values.get("projection.is_sought", True),
        loads_at_start=own.get("load-on-startup", False),
        idle_seconds=values.get("sleep.seconds") or math.inf,
        stop_seconds=own.get("stop-timeout", Entry.stop_seconds),
    )
