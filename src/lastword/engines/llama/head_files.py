"""What kind of draft a file holds, and whether it fits the model. libllama ends the process where a head does not."""

from __future__ import annotations

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from lastword.core.errors import SetupError
from lastword.engines.llama import contents
from lastword.scheduler.settings import HeadFile, Settings

_TAP_TRIAL = Path(__file__).with_name("tap_trial.py")
_DEFAULT_BLOCK_SIZE = 16
_ASSISTANT = "-assistant"
"""Ends the architecture of a head that reads the KV cache of the architecture before it."""


def with_head(model: Path, settings: Settings) -> Settings:
    """A draft that is a head goes from `draft_model` to `head`."""
    asked, path = settings.draft_kind, settings.draft_model
    if path is None and asked != "mtp":
        return settings
    path = path or model
    tensors = contents.tensor_sizes(path)
    kind = _kind(path, set(tensors), is_mtp_wanted=asked == "mtp")
    flag = {"assistant": "mtp"}.get(kind, kind)
    if asked == "mtp" and path == model and kind != "mtp":
        raise SetupError(f"--spec-type draft-mtp: {model} holds no MTP head; name its side file with -md or -hfd")
    if asked not in (None, flag):
        raise SetupError(f"--spec-type draft-{asked}: {path} is a draft for --spec-type draft-{flag}")
    if kind == "simple":
        return settings
    head = HeadFile(kind, path)  # type: ignore[arg-type]
    if path != model:
        head = _fitted(head, model)
    return replace(settings, draft_model=None, head=head if settings.draft_limit else None)


def _kind(path: Path, tensors: set[str], is_mtp_wanted: bool) -> str:
    architecture, lilicorr = contents.values(path, ["general.architecture", "lilicorr.hidden_size"])
    others = {"EAGLE3": architecture == "eagle3", "DSpark": "markov_w1.weight" in tensors, "LiliCorr": lilicorr}
    if name := next(filter(others.get, others), None):
        raise SetupError(
            f"{path}: {name} drafts are not supported; use an MTP, DFlash or DFlash2 head, or a small model"
        )
    if architecture == "dflash":
        return "dflash"
    if str(architecture).endswith(_ASSISTANT):
        return "assistant"
    # A whole model may come with a head of its own, and can still draft for a larger one.
    is_whole = any(name.startswith("blk.0.") for name in tensors)
    has_head = any(name.endswith(".nextn.eh_proj.weight") for name in tensors)
    return "mtp" if has_head and (is_mtp_wanted or not is_whole) else "simple"


def _fitted(head: HeadFile, model: Path) -> HeadFile:
    same = {"vocabulary size": "tokenizer.ggml.tokens", "width": "{}.embedding_length"}
    if head.kind != "dflash":
        same = {"architecture": "general.architecture", **same}
    if head.kind == "assistant":
        same |= {"head size": "{}.attention.key_length", "sliding head size": "{}.attention.key_length_swa"}
    own = dict(zip(same, contents.values(head.path, list(same.values())), strict=True))
    if head.kind == "assistant":
        own["architecture"] = str(own["architecture"]).removesuffix(_ASSISTANT)
        own["width"] = contents.values(head.path, ["{}.embedding_length_out"])[0]
    for name, theirs in zip(same, contents.values(model, list(same.values())), strict=True):
        if own[name] != theirs:
            raise SetupError(f"{head.path}: it was made for another model: its {name} is {own[name]}, not {theirs}")
    if head.kind != "dflash":
        return head
    layers = tuple(contents.numbers(head.path, "{}.target_layers"))
    _check_taps(head.path, layers, model)
    block_size = int(contents.values(head.path, ["{}.block_size"])[0] or _DEFAULT_BLOCK_SIZE)
    if block_size < 2:
        raise SetupError(f"{head.path}: a block of {block_size} has no room for a guess")
    return head._replace(layers=layers, block_size=block_size)


def _check_taps(head: Path, layers: tuple[int, ...], model: Path) -> None:
    """Only some architectures give their layers' inputs, and libllama has no way to ask but to try."""
    architecture, blocks, unused = contents.values(
        model, ["general.architecture", "{}.block_count", "{}.nextn_predict_layers"]
    )
    count = int(blocks or 0) - int(unused or 0)
    if not layers:
        raise SetupError(f"{head}: it names no layer of the model to read")
    outside = (
        f"{head}: it was made for another model: it reads layers {list(layers)}, and this one has 0 to {count - 1}"
    )
    if min(layers) < 0 or max(layers) > count:
        raise SetupError(outside)
    command = [sys.executable, "-P", str(_TAP_TRIAL), str(model), *map(str, layers)]
    if subprocess.run(command, capture_output=True, env=os.environ | {"GGML_NO_BACKTRACE": "1"}).returncode:
        # A few architectures give the last layer's output as one more.
        cause = f"{head}: libllama cannot give it the layers of a {architecture} model"
        raise SetupError(outside if max(layers) == count else cause)
