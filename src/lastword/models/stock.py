"""The models that a folder or the hub's cache holds, judged by the names of their files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from huggingface_hub import constants

from lastword.core.errors import SetupError
from lastword.models import mlx_folder
from lastword.models.imports import earlier_imports, imported_projector
from lastword.models.listing import (
    IMPORT_QUANT,
    PROJECTOR,
    choose_gguf,
    choose_side_file,
    gguf_models,
    is_safetensors,
    list_folder,
    shards_of,
)

_SIDE_FILE = re.compile(r"mmproj|^imatrix|^(mtp|dflash|dspark|eagle3)-")
_ENDING = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$")


class Stocked(NamedTuple):
    path: Path
    """A GGUF file, or a folder of safetensors."""
    projector: Path | None = None
    heads: dict[str, Path] = {}
    """By their kinds."""


def hub_cache() -> Path:
    return Path(os.environ.get("LLAMA_CACHE") or constants.HF_HUB_CACHE).expanduser()


def in_folder(folder: Path) -> Iterator[tuple[str, Stocked]]:
    """Each GGUF file is a model, and so is each subfolder that holds one."""
    names = [PurePosixPath(name) for name in list_folder(folder)]
    for name in _models([name.name for name in names if len(name.parts) == 1]):
        yield _ENDING.sub("", name), Stocked(folder / name)
    for parent in sorted({name.parts[0] for name in names if len(name.parts) == 2}):
        if found := _in_subfolder(folder / parent, [name.name for name in names if name.parts[:-1] == (parent,)]):
            yield parent, found


def _models(names: Sequence[str]) -> list[str]:
    return sorted({shards_of(name)[0] for name in names if name.endswith(".gguf") and not _SIDE_FILE.search(name)})


def _in_subfolder(folder: Path, names: Sequence[str]) -> Stocked | None:
    if not (models := _models(names)):
        return Stocked(folder) if "config.json" in names and any(map(is_safetensors, names)) else None
    model = (gguf_models(models) and choose_gguf(str(folder), models)) or models[0]
    sides = [name for name in names if _SIDE_FILE.search(name)]
    kinds = (PROJECTOR, "mtp", "dflash")
    files = {kind: folder / name for kind in kinds if (name := choose_side_file(sides, kind, model, ""))}
    return Stocked(folder / model, files.pop(PROJECTOR, None), files)


def in_cache() -> Iterator[tuple[str, Stocked]]:
    """Under the names that `-hf` takes. Other programs use the cache too, so safetensors count only if they have
    been imported or are for MLX."""
    for snapshots in sorted(hub_cache().glob("models--*/snapshots")):
        repo = snapshots.parent.name.removeprefix("models--").replace("--", "/")
        for quant, file in earlier_imports(repo.rpartition("/")[2], str(snapshots)).items():
            yield repo if quant == IMPORT_QUANT else f"{repo}:{quant}", Stocked(file, imported_projector(file))
        for snapshot in sorted(snapshots.glob("*")):
            with suppress(OSError, SetupError):
                yield from _in_snapshot(repo, snapshot)


def _in_snapshot(repo: str, snapshot: Path) -> Iterator[tuple[str, Stocked]]:
    names = list_folder(snapshot)
    for model in gguf_models(names):
        if set(shards_of(model)) <= set(names):
            projector = choose_side_file(names, PROJECTOR, model, "")
            tag = quant_tag(_ENDING.sub("", PurePosixPath(model).name))
            yield f"{repo}:{tag}", Stocked(snapshot / model, snapshot / projector if projector else None)
    weights = mlx_folder.weight_files(names)
    if weights and not mlx_folder.missing_shards(weights) and mlx_folder.stays_a_folder(snapshot, "either"):
        yield repo, Stocked(snapshot)


def quant_tag(text: str) -> str:
    """As llama-server: `Q4_K_XL` for `Qwen3-8B-UD-Q4_K_XL`."""
    return re.split(r"[-.]", text)[-1].upper()


def size_of(path: Path) -> int:
    """Of a model's weights, in bytes."""
    files = path.glob("*.safetensors") if path.is_dir() else map(path.with_name, shards_of(path.name))
    return sum(file.stat().st_size for file in files if file.exists())
