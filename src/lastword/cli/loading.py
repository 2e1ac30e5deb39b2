"""From flags to a running service."""

from __future__ import annotations

import sys
from contextlib import closing
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from lastword.cli.flags.reading import Given, settle_for_mlx
from lastword.cli.remote import LOCAL_ENGINES, remote_settings
from lastword.core.errors import SetupError, explain
from lastword.core.request import Options, Presets
from lastword.images.sources import MediaAccess
from lastword.opening import Source, has_libllama, open_service
from lastword.scheduler.settings import DraftSettings, Embedding, Fit, Placement, Projection, Rope, Settings
from lastword.service import Service


def service_from_flags(given: Given) -> closing[Service]:
    defaults = option_defaults(given)  # It is cheap to check, so it comes before any model is downloaded or loaded.
    source = source_of(given)
    service = open_service(
        source,
        remote_settings(given, source) or local_settings(given, source),
        names=[*given.values.get("names.aliases", ()), *([source.repo] if source.repo else [])],
        defaults=defaults,
        presets=Presets(**given.under("presets")),
        media=MediaAccess(**given.under("media")),
        **given.under("turn"),
    )
    return closing(service)


def source_of(given: Given) -> Source:
    engine = given.values.get("remote.kind")
    return Source(**given.under("source"), **given.under("hub"), engine=engine if engine in LOCAL_ENGINES else None)


def service_with_remarks(given: Given) -> closing[Service]:
    """For a command that has no log."""
    service = service_from_flags(given)
    for remark in given.remarks:
        print(f"lastword: {remark}", file=sys.stderr)
    return service


def option_defaults(given: Given) -> dict[str, Any]:
    defaults = given.under("request")
    try:
        variables = Options.model_validate(defaults).chat_template_kwargs
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        raise SetupError(f"{given.origins[f'request.{name}']}:{explain(error.errors()).partition(':')[2]}") from None
    if switches := given.under("variables"):
        defaults["chat_template_kwargs"] = switches | variables
    return defaults


def local_settings(given: Given, source: Source) -> Settings:
    engine_settings(given)  # As above.
    if source.engine == "mlx" or source.location.is_dir():
        settle_for_mlx(given)
    settings, named = engine_settings(given), given.under("draft_source")
    return replace(settings, draft_model=source.locate_draft(named.get("path"), named.get("repo"), settings.draft_kind))


def engine_settings(given: Given) -> Settings:
    """All but the files."""
    placement = Placement(**_older_load_mode(given) | given.under("placement"))
    # A draft model goes to the same devices in the same way, but its layers and tensors are its own.
    unplaced = replace(placement, gpu_layers=-2, overrides=(), cpu_expert_layers=0, cpu_dense_layers=0)
    if "draft_placement.devices" in given.values:
        unplaced = replace(unplaced, shares=(), main_gpu=0)
    return Settings(
        **given.under("engine"),
        **_drafting(given),
        placement=placement,
        fit=Fit(**given.under("fit"), may_lower_slots="slots" not in given.under("engine")),
        projection=_projection(given),
        rope=Rope(**given.under("rope")),
        embedding=Embedding(**given.under("embedding")),
        draft=DraftSettings(replace(unplaced, **given.under("draft_placement")), **given.under("draft")),
    )


def _projection(given: Given) -> Projection:
    projection = Projection(**given.under("projection"))
    if 0 < projection.most_tokens < projection.least_tokens:
        raise SetupError("--image-max-tokens: it is less than --image-min-tokens")
    return projection if projection.is_sought else replace(projection, path=None)


def _older_load_mode(given: Given) -> dict[str, Any]:
    """`--mmap`, `--mlock` and `--direct-io` were separate switches, and each mode is one combination of them."""
    said = given.under("loading")
    if said.get("direct"):
        return {"load_mode": "dio"}
    if said.get("mlock"):
        return {"load_mode": "mmap+mlock" if said.get("mmap", True) else "mlock"}
    return {"load_mode": "mmap" if said["mmap"] else "none"} if "mmap" in said else {}


def _draft_kind(given: Given) -> str | None:
    source, types = given.under("draft_source"), given.values.get("drafting.kinds")
    # The file tells the two generations of DFlash apart.
    kinds = {each.removeprefix("draft-").removesuffix("2") for each in types or () if each.startswith("draft-")}
    if len(kinds) > 1:
        raise SetupError("--spec-type: only one draft-* type can be used at a time")
    kind = next(iter(kinds), None)
    if types and source and not kind:
        raise SetupError("--spec-type: a draft (-md or -hfd) needs one of the draft-* types")
    return kind


def _drafting(given: Given) -> dict[str, Any]:
    types = given.values.get("drafting.kinds")
    return {
        "lookup_drafts": not types or "drafting.adds_lookup" in given.values or any("ngram-" in each for each in types),
        "draft_kind": _draft_kind(given),
    }


def list_devices(given: Given) -> int:
    if not has_libllama():
        raise SetupError("--list-devices: it needs libllama; MLX always uses its one device")
    from lastword.engines.llama import devices

    devices.start(given.values.get("engine.rpc_servers", ()))
    print("Available devices:", *([str(device) for device in devices.gpus()] or ["(none)"]), sep="\n  ")
    return 0
