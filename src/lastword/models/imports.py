"""The cache of imported models: for each folder or repository of safetensors, one GGUF file of each type asked for."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock
from pydantic import BaseModel, Field

from lastword.core.errors import SetupError
from lastword.models.documents import read_json
from lastword.models.listing import DESCRIPTION_FILES, IMPORT_QUANT, is_safetensors, list_folder

if TYPE_CHECKING:
    from lastword.models.convert import Conversion

# Raise this whenever the same source would convert to a different file, so that older imports are redone.
_CONVERTER_VERSION = 2
# One serves every type of the model. No model has this name, as theirs end in a type.
_PROJECTOR_FILE = "mmproj.gguf"


class _ShardIndex(BaseModel):
    weight_map: dict[str, str] = Field(min_length=1)


def weight_files(folder: Path, names: Sequence[str]) -> list[str]:
    """Which of `names` hold the weights. Some repositories carry them twice, in two layouts."""
    present = sorted(filter(is_safetensors, names))
    if "model.safetensors" in present:
        return ["model.safetensors"]
    index = folder / "model.safetensors.index.json"
    if not index.exists():
        return present
    shards = sorted(set(read_json(index, _ShardIndex).weight_map.values()))
    if missing := [shard for shard in shards if shard not in present]:
        raise SetupError(f"{index}: the shard {missing[0]} is missing")
    return shards


def cached_import(folder: Path, *, name: str, origin: str, quant: str = IMPORT_QUANT) -> Path:
    """The GGUF file made from `folder`, converted now unless it is cached. Deletes imports of an older `origin`."""
    weights = [folder / file for file in weight_files(folder, list_folder(folder))]
    home = _home(name, origin)
    target = home / _fingerprint(folder, weights) / f"{name}-{quant}.gguf"
    if target.exists():
        return target

    from lastword.models.convert import plan_conversions

    model, projector = plan_conversions(folder, weights, name, quant)
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / "lock"):
        if target.exists():  # Another process made it while this one waited.
            return target
        # The model comes last, so that whoever finds it finds its projector too.
        conversions = {target: model}
        if projector and not imported_projector(target):
            conversions = {target.with_name(_PROJECTOR_FILE): projector, target: model}
        try:
            _write_files(home, conversions)
        except OSError as error:
            raise SetupError(f"cannot import {name} into {home}: {error.strerror or error}") from error
        for older in home.iterdir():
            if older.is_dir() and older != target.parent:
                shutil.rmtree(older, ignore_errors=True)
    return target


def earlier_imports(name: str, origin: str) -> dict[str, Path]:
    """The files that `cached_import` has made, by their types."""
    files = sorted(_home(name, origin).glob("*/*-*.gguf"))
    return {file.stem.rpartition("-")[2]: file for file in files}


def _home(name: str, origin: str) -> Path:
    return _cache_folder() / f"{name}-{hashlib.sha256(os.fsencode(origin)).hexdigest()[:8]}"


def _write_files(home: Path, conversions: dict[Path, Conversion]) -> None:
    """The files appear in order, and none before all are whole. The caller holds the lock."""
    # The names are fixed, so that the next import removes what a killed one left behind.
    partials, scratch = [home / "partial", home / "second-partial"], home / "full-precision"
    try:
        for partial, conversion in zip(partials, conversions.values(), strict=False):
            partial.unlink(missing_ok=True)  # A killed import's quantizer may still be writing to it.
            conversion.write(partial, scratch)
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        for partial, target in zip(partials, conversions, strict=False):
            target.parent.mkdir(exist_ok=True)
            partial.replace(target)
    finally:
        for path in (*partials, scratch):
            path.unlink(missing_ok=True)


def is_imported(model: Path) -> bool:
    return model.is_relative_to(_cache_folder())


def imported_projector(model: Path) -> Path | None:
    """The mmproj file that was written with an imported model, if its checkpoint can see images."""
    projector = model.with_name(_PROJECTOR_FILE)
    return projector if projector.exists() else None


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lastword" / "imports"


def _fingerprint(folder: Path, weights: Sequence[Path]) -> str:
    """Changes with the source. Weights count by size and time, as reading them would slow every start."""
    digest = hashlib.sha256(str(_CONVERTER_VERSION).encode())
    for name in DESCRIPTION_FILES:
        if (folder / name).exists():
            digest.update(name.encode() + hashlib.sha256((folder / name).read_bytes()).digest())
    for path in weights:
        status = path.stat()
        digest.update(repr((path.name, path.resolve().name, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:16]
