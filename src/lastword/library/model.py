"""The Python API: a model in this process, with no server."""

from __future__ import annotations

import asyncio
import os
import weakref
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping, Sequence
from contextlib import aclosing, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, Unpack

from lastword.core.errors import SetupError
from lastword.core.events import Content, Event, Reasoning, join
from lastword.decoding.decoder import Decoder
from lastword.engines.remote import Remote
from lastword.library import running
from lastword.library.answers import Answer, T
from lastword.library.builder import RequestBuilder
from lastword.library.extraction import Extraction
from lastword.library.keywords import Fields, Images, Prompt
from lastword.opening import Source, open_service
from lastword.runs import BlockingRun
from lastword.scheduler.settings import Fit, Placement, Projection, Settings

_Path = str | os.PathLike[str]
_Schema = type[T] | Mapping[str, Any] | None


class Model:
    """A loaded model. Threads and tasks may share it, and their prompts are then decoded together.

    Each argument is a flag of `lastword serve`: `path`, `repo` and `file` are `-m`, `-hf` and `-hff`, and the next four
    `-c`, `-np`, `-t` and `-ngl`. `draft` and `draft_repo` are `-md` and `-hfd`, and `draft_type="mtp"` is
    `--spec-type draft-mtp`. The others have their flags' names.
    """

    def __init__(
        self,
        path: _Path | None = None,
        *,
        repo: str | None = None,
        file: str | None = None,
        context_size: int | None = None,
        slots: int | None = None,
        threads: int | None = None,
        gpu_layers: int = Placement.gpu_layers,
        chat_template: str | None = None,
        mmproj: _Path | None = None,
        draft: _Path | None = None,
        draft_repo: str | None = None,
        draft_type: Literal["simple", "mtp", "dflash"] | None = None,
        engine: Literal["embedded", "mlx", "vllm", "sglang"] | None = None,
        engine_url: str | None = None,
        engine_key: str | None = None,
    ) -> None:
        if not (path or repo):
            raise SetupError('no model given: pass a path, or repo="USER/REPO[:QUANT]"')
        if engine not in (None, "embedded", "mlx", "vllm", "sglang"):
            raise SetupError(f"engine: {engine!r} is not one of embedded, mlx, vllm and sglang")
        if draft_type not in (None, "simple", "mtp", "dflash"):
            raise SetupError(f"draft_type: {draft_type!r} is not one of simple, mtp and dflash")
        source = Source(os.fspath(path) if path else None, repo, file)
        settings: Settings | Remote
        if engine == "vllm" or engine == "sglang":
            if file or mmproj or draft or draft_repo or draft_type:
                raise SetupError(f"engine: {engine} takes no file, projector or draft from lastword")
            settings = Remote.at(engine, engine_url, engine_key, context_size=context_size)
        elif engine_url or engine_key:
            raise SetupError('engine_url and engine_key need engine="vllm" or engine="sglang"')
        else:
            source, projection = (
                replace(source, engine=engine),
                Projection(Path(mmproj).expanduser() if mmproj else None),
            )
            settings = Settings(context_size, threads=threads, placement=Placement(gpu_layers))
            if slots is None:
                settings = replace(settings, fit=Fit(may_lower_slots=True))
            else:
                settings = replace(settings, slots=slots)
            found = source.locate_draft(os.fspath(draft) if draft else None, draft_repo, draft_type)
            settings = replace(settings, projection=projection, draft_model=found, draft_kind=draft_type)
        self._service = open_service(source, settings, template=chat_template)
        # The engine's thread would keep the weights of a forgotten model for ever.
        self._close = weakref.finalize(self, self._service.close)

    def ask(
        self, prompt: Prompt, schema: _Schema[T] = None, *, images: Images = (), **fields: Unpack[Fields]
    ) -> Answer[T]:
        """Answer one prompt. `schema` is a JSON Schema, or any type that Pydantic knows."""
        builder = RequestBuilder(schema, fields)
        decoders = running.prepare(self._service, builder.request(prompt, images))
        return builder.answer(join(list(BlockingRun(self._service, decoders).events())))

    def stream(
        self, prompt: Prompt, schema: _Schema[T] = None, *, images: Images = (), **fields: Unpack[Fields]
    ) -> Generator[Reasoning | Content | Answer[T], None, None]:
        """Text as it is generated, and then the `Answer`. Closing the generator stops the model."""
        builder = RequestBuilder(schema, fields)
        return self._stream(running.prepare(self._service, builder.request(prompt, images, stream=True)), builder)

    def batch(
        self, prompts: Iterable[Prompt], schema: _Schema[T] = None, **fields: Unpack[Fields]
    ) -> Generator[Answer[T], None, None]:
        """An answer for each prompt, in order, decoded together. One prompt's failure is that answer's `error`."""
        _refuse_one_prompt(prompts)
        builder = RequestBuilder(schema, fields)
        running.check_shared(self._service, builder.shared)
        return self._batch(prompts, builder)

    def extract(
        self,
        inputs: _Path | Iterable[_Path],
        schema: _Schema[Any] = None,
        *,
        output: _Path | None = None,
        prompt: str = "",
        labels: Sequence[str] = (),
        column: str | None = None,
        rows: str | None = None,
        review_below: float | None = None,
        overwrite: bool = False,
        **fields: Unpack[Fields],
    ) -> list[dict[str, Any]]:
        """A row for each document in these files and folders. The keywords are the flags of `lastword extract`."""
        extraction = Extraction(
            [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs),
            schema,
            output=output,
            prompt=prompt,
            labels=labels,
            column=column,
            rows=rows,
            review_below=review_below,
            overwrite=overwrite,
            fields=fields,
        )
        with closing(extraction):
            extraction.run(self._service)
            return list(extraction.rows())

    async def ask_async(
        self, prompt: Prompt, schema: _Schema[T] = None, *, images: Images = (), **fields: Unpack[Fields]
    ) -> Answer[T]:
        """As `ask`. Cancelling it stops the model."""
        builder = RequestBuilder(schema, fields)
        return builder.answer(await running.reply_async(self._service, partial(builder.request, prompt, images)))

    async def stream_async(
        self, prompt: Prompt, schema: _Schema[T] = None, *, images: Images = (), **fields: Unpack[Fields]
    ) -> AsyncGenerator[Reasoning | Content | Answer[T], None]:
        """As `stream`, for `async for`."""
        builder, seen = RequestBuilder(schema, fields), []
        run = await running.start_async(self._service, partial(builder.request, prompt, images, stream=True))
        async with aclosing(run.events()) as events:
            async for event in events:
                seen.append(event)
                if isinstance(event, Reasoning | Content):
                    yield event
        yield builder.answer(join(seen))

    async def batch_async(
        self, prompts: Iterable[Prompt], schema: _Schema[T] = None, **fields: Unpack[Fields]
    ) -> AsyncGenerator[Answer[T], None]:
        """As `batch`, for `async for`."""
        _refuse_one_prompt(prompts)
        builder = RequestBuilder(schema, fields)
        await asyncio.to_thread(running.check_shared, self._service, builder.shared)
        readers = (partial(builder.request, each) for each in prompts)
        async with aclosing(running.in_order_async(self._service, readers)) as replies:
            async for reply in replies:
                yield builder.answer(reply)

    def close(self) -> None:
        """Free the model. Prompts in progress fail."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _stream(
        self, decoders: list[Decoder], builder: RequestBuilder[T]
    ) -> Generator[Reasoning | Content | Answer[T], None, None]:
        seen: list[Event] = []
        with closing(BlockingRun(self._service, decoders).events()) as events:
            for event in events:
                seen.append(event)
                if isinstance(event, Reasoning | Content):
                    yield event
        yield builder.answer(join(seen))

    def _batch(self, prompts: Iterable[Prompt], builder: RequestBuilder[T]) -> Generator[Answer[T], None, None]:
        with closing(running.in_order(self._service, prompts, builder.request)) as replies:
            for _, reply in replies:
                yield builder.answer(reply)


def _refuse_one_prompt(prompts: object) -> None:
    if isinstance(prompts, str):
        raise TypeError("batch takes many prompts; for one, use ask")
