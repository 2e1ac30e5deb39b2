"""The one way to open a model, for the server, the commands and the library."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from lastword.core.errors import SetupError
from lastword.core.request import Presets
from lastword.engines import Engine, ModelFacts, mlx
from lastword.engines.remote import Remote
from lastword.engines.weightless import Weightless, WeightlessEngine
from lastword.images.sources import MediaAccess
from lastword.models import locate, locate_projector, locate_side_file
from lastword.models.listing import Format
from lastword.models.mlx_folder import read_identity
from lastword.scheduler.settings import LARGEST, Settings
from lastword.service import Service
from lastword.turn.formats import TurnFormat
from lastword.turn.standalone import stand_in_vocabulary


@dataclass(frozen=True)
class Source:
    """Where a model is, as `-m`, `-hf` and `-hff` say it."""

    path: str | None = None
    repo: str | None = None
    file: str | None = None
    token: str | None = field(default=None, repr=False)
    offline: bool = False
    engine: Literal["embedded", "mlx"] | None = None
    """None is libllama, unless the model was saved for MLX."""

    @cached_property
    def location(self) -> Path:
        """A GGUF file, or a folder for MLX. It may have to be downloaded first."""
        if self.engine == "mlx":
            _need_mlx("--engine mlx")
        path = locate(self.path, self.repo, self.file, token=self.token, offline=self.offline, format=self._format())
        if path.is_dir() and self.engine == "embedded":
            raise SetupError(f"--engine embedded: {self.repo or self.path} is quantized for MLX, and only runs there")
        return path

    def _format(self) -> Format:
        if self.engine:
            return "mlx" if self.engine == "mlx" else "gguf"
        if not mlx.is_installed() or (self.file or self.path or "").endswith(".gguf"):
            return "gguf"
        return "either" if has_libllama() else "mlx"

    def locate_draft(self, path: str | None, repo: str | None, kind: str | None) -> Path | None:
        """A head is sought in the draft's repository, or else in the model's. For MTP, the model may hold it."""
        if not (path or repo or kind):
            return None
        on_mlx = self.location.is_dir()
        heads = [head for head in ("mtp", "dflash") if kind in (head, None) and not on_mlx]
        if path or repo:
            draft = replace(self, path=path, repo=repo, file=None, engine="mlx" if on_mlx else "embedded")
            return (None if path else draft.locate_beside(heads)) or draft.location
        if not (found := self.locate_beside(heads)) and kind != "mtp":
            raise SetupError(f"--spec-type: draft-{kind} needs a draft; name it with -md or -hfd")
        return found

    def locate_beside(self, kinds: Sequence[str]) -> Path | None:
        """The repository's side file of the first of these kinds that it has."""
        if not (self.repo and kinds):
            return None
        return locate_side_file(self.repo, self.file or self.path, kinds, token=self.token, offline=self.offline)


def open_service(
    source: Source,
    settings: Settings | Remote | Weightless,
    *,
    names: Sequence[str] = (),
    template: str | None = None,
    turn_format: TurnFormat | None = None,
    defaults: dict[str, Any] | None = None,
    presets: Presets | None = None,
    media: MediaAccess | None = None,
) -> Service:
    """The type of `settings` picks the engine. The caller closes the service."""
    with ExitStack() as on_failure:
        engine = on_failure.enter_context(closing(_open_engine(source, settings, template)))
        service = Service(
            engine,
            names=names,
            template=template,
            turn_format=turn_format,
            defaults=defaults,
            presets=presets,
            media=media,
        )
        on_failure.pop_all()
    return service


def _open_engine(source: Source, settings: Settings | Remote | Weightless, template: str | None) -> Engine:
    """Each engine is imported only when it is wanted, because importing `engines.llama` loads libllama."""
    if isinstance(settings, Remote):
        from lastword.engines.remote.engine import RemoteEngine
        from lastword.engines.repository import read_facts

        return RemoteEngine(read_facts(source.path or source.repo or "", source.token, source.offline), settings)

    if isinstance(settings, Weightless) and template is not None and source == Source():
        # Without a model each byte is a token, so no usual size of context would be the right one.
        facts = ModelFacts("template", stand_in_vocabulary(template), template, {})
        return WeightlessEngine(facts, settings.context_size or LARGEST)

    path = source.location
    if path.is_dir():
        return _open_folder(path, source.repo or path.resolve().name, settings)
    if not has_libllama():
        raise SetupError(f"{path}: a GGUF file needs libllama, which `sh scripts/install.sh` adds")
    if isinstance(settings, Weightless):
        from lastword.engines.llama.header import open_header

        return open_header(path, settings)

    from lastword.engines.llama.engine import open_engine

    if settings.projection.is_sought and not settings.projection.path:
        file = (source.file or source.path) if source.repo else None
        found = locate_projector(path, source.repo, file, token=source.token, offline=source.offline)
        settings = replace(settings, projection=replace(settings.projection, path=found, was_found=True))
    return open_engine(path, settings)


def _open_folder(folder: Path, name: str, settings: Settings | Weightless) -> Engine:
    if isinstance(settings, Weightless):
        from lastword.engines.repository import read_folder

        trained = read_identity(folder).trained_length
        size = Settings(context_size=settings.context_size).pool_size(trained)
        return WeightlessEngine(read_folder(folder, name), min(size, trained))

    _need_mlx(f"{name} is in MLX's format")
    from lastword.engines.mlx.engine import MlxEngine

    return MlxEngine(folder, settings, name)


def has_libllama() -> bool:
    return find_spec("llama_cpp") is not None


def _need_mlx(cause: str) -> None:
    if not mlx.is_installed():
        raise SetupError(
            f"{cause}, and MLX is not installed; in lastword's folder, run `sh scripts/install.sh mlx` or "
            "`pip install '.[mlx]'`"
        )
