"""Models from the Hugging Face Hub, kept in its cache."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from huggingface_hub import HfApi, errors, hf_hub_download
from huggingface_hub.file_download import repo_folder_name

from lastword.core.errors import SetupError
from lastword.models import mlx_folder
from lastword.models.imports import cached_import, weight_files
from lastword.models.listing import (
    DESCRIPTION_FILES,
    Format,
    choose_gguf,
    choose_side_file,
    gguf_models,
    import_quant,
    shards_of,
)
from lastword.models.local import open_gguf
from lastword.models.stock import hub_cache

log = logging.getLogger(__name__)

_LISTING_TIMEOUT_SECONDS = 10

# Puts the named files on disk, and returns the snapshot folder that holds them.
Fetch = Callable[[Sequence[str]], Path]
# Picks from the names of a repository's files, and fetches what it needs of them.
Opener = Callable[[Sequence[str], Fetch], Path]


class _DownloadFailed(Exception):
    pass


class _NotCachedError(SetupError):
    pass


class _NoSideFileError(SetupError):
    pass


def open_repository(
    reference: str, file: str | None, token: str | None = None, offline: bool = False, format: Format = "gguf"
) -> Path:
    """The file or folder for `user/repo[:quant]`: the hub's newest, or the cached one when that cannot be had."""
    repo, _, quant = reference.partition(":")
    wanted = f"{repo}/{file}" if file else reference
    return _open_newest(repo, wanted, partial(_open_any, repo, quant, file, format), token, offline)


def open_side_file(
    reference: str, file: str | None, kinds: Sequence[str], token: str | None, offline: bool
) -> Path | None:
    repo, _, quant = reference.partition(":")

    is_listed = False

    def opener(names: Sequence[str], fetch: Fetch) -> Path:
        nonlocal is_listed
        model = file or ""
        with suppress(SetupError):  # A repository may hold nothing but heads.
            model = file or choose_gguf(repo, names, quant) or ""
        for kind in kinds:
            if chosen := choose_side_file(names, kind, model, quant):
                is_listed = True
                return _open(repo, quant, chosen, names, fetch)
        raise _NoSideFileError("it has no such side file")

    try:
        return _open_newest(repo, reference, opener, token, offline)
    except _NoSideFileError:
        return None
    except _NotCachedError:
        if is_listed:  # Its download has failed.
            raise
        return None


def _open_newest(repo: str, wanted: str, opener: Opener, token: str | None, offline: bool) -> Path:
    cache = hub_cache()
    try:
        storage = cache / repo_folder_name(repo_id=repo, repo_type="model")
    except errors.HFValidationError as error:
        raise SetupError(f"{wanted}: not a repository name; the form is USER/REPO[:QUANT]") from error

    if offline:
        return _open_cached(repo, wanted, opener, storage, "--offline is set")
    try:
        info = HfApi(token=token).model_info(repo, timeout=_LISTING_TIMEOUT_SECONDS)
    except Exception as error:  # The library lets its HTTP client's errors through, and has changed clients before.
        return _open_cached(repo, wanted, opener, storage, explain_failure(error))

    def download(names: Sequence[str]) -> Path:
        for name in names:
            try:
                hf_hub_download(repo, name, revision=info.sha, cache_dir=cache, token=token)
            except Exception as error:
                raise _DownloadFailed(f"cannot download {name}: {explain_failure(error)}") from error
        return storage / "snapshots" / str(info.sha)

    try:
        path = opener(sorted(sibling.rfilename for sibling in info.siblings or ()), download)
    except _DownloadFailed as failure:
        return _open_cached(repo, wanted, opener, storage, f"lastword {failure}")
    _record_as_main(storage, str(info.sha))
    return path


def _record_as_main(storage: Path, commit: str) -> None:
    """llama.cpp and the hub's own library find a snapshot through this file. A download by commit writes none."""
    reference = storage / "refs" / "main"
    with suppress(OSError):  # A cache may be read-only.
        reference.parent.mkdir(exist_ok=True)
        draft = storage / f"main.{uuid.uuid4().hex}"
        draft.write_text(commit)
        draft.replace(reference)


def _open_any(repo: str, quant: str, file: str | None, format: Format, names: Sequence[str], fetch: Fetch) -> Path:
    weights = mlx_folder.weight_files(names)
    if format == "mlx" and (file or quant or not weights):
        raise SetupError(f"{repo}: MLX needs a repository of safetensors, named without a file or a :QUANT")
    if format == "mlx" or (weights and "config.json" in names and not (file or gguf_models(names))):
        if quant:
            import_quant(repo, quant)  # Refuse a type that cannot be made before anything is downloaded.
            format = "gguf"
        wanted = (*DESCRIPTION_FILES, *[mlx_folder.CARD] * (format == "either"))
        if mlx_folder.stays_a_folder(fetch([name for name in wanted if name in names]), format):
            if quant:
                raise SetupError(f"{repo}: it is quantized for MLX already, so leave out :{quant}")
            return _whole(repo, fetch(weights), weights)
    return _open(repo, quant, file, names, fetch)


def _whole(repo: str, folder: Path, weights: Sequence[str]) -> Path:
    if missing := mlx_folder.missing_shards(weights):
        raise SetupError(f"{repo} lacks the shard {missing[0]}")
    return folder


def _open(repo: str, quant: str, file: str | None, names: Sequence[str], fetch: Fetch) -> Path:
    if file and file not in names:
        raise SetupError(f"{repo} has no file {file}; its GGUF models: {', '.join(gguf_models(names)) or 'none'}")
    if file and not file.lower().endswith(".gguf"):
        raise SetupError(f"{repo}: {file} is not a GGUF file")
    if chosen := file or choose_gguf(repo, names, quant):
        shards = shards_of(chosen)
        if missing := [shard for shard in shards if shard not in names]:
            raise SetupError(f"{repo} lacks the shard {missing[0]}")
        return open_gguf(fetch(shards) / shards[0])

    quant = import_quant(repo, quant)
    if "config.json" not in names:
        raise SetupError(f"{repo} has safetensors but no config.json")
    folder = fetch([name for name in DESCRIPTION_FILES if name in names])
    weights = weight_files(folder, names)
    if not all((folder / name).exists() for name in weights):
        from lastword.models.convert import describe

        describe(folder)  # Refuse a model that cannot be imported before gigabytes are spent on it.
        fetch(weights)
    return cached_import(folder, name=repo.rpartition("/")[2], origin=str(folder.parent), quant=quant)


def _open_cached(repo: str, wanted: str, opener: Opener, storage: Path, cause: str) -> Path:
    """Try each snapshot, newest first: an update or a download that was cut short must not hide a whole model."""
    obstacle = ""
    for snapshot in sorted(storage.glob("snapshots/*"), key=lambda path: path.stat().st_mtime_ns, reverse=True):
        try:
            path = _open_snapshot(opener, snapshot)
        except SetupError as error:
            obstacle = obstacle or f": {error}"
        else:
            log.warning("%s: using the cached copy, because %s", repo, cause)
            return path
    raise _NotCachedError(f"{wanted}: {cause}, and the cache has no usable copy{obstacle}")


def _open_snapshot(opener: Opener, snapshot: Path) -> Path:
    names = [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file()]
    whole = [name for name in names if all(shard in names for shard in shards_of(name))]
    return opener(whole, lambda _: snapshot)


def explain_failure(error: Exception) -> str:
    if isinstance(error, errors.GatedRepoError):
        return "the repository is gated (accept its terms on the hub and set HF_TOKEN)"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "the hub has no such repository (set HF_TOKEN if it is private)"
    if isinstance(error, errors.HfHubHTTPError):
        return f"the hub answered with status {error.response.status_code} (check the name and HF_TOKEN)"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    detail = str(error.__cause__ or error).strip().partition("\n")[0] or type(error).__name__
    return f"the request to the hub failed ({detail})"
