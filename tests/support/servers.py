"""Real servers on loopback, and a client that checks each stream against the plain reply."""

import math
import os
import shlex
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import openai
import uvicorn

from lastword.cli.flags import reading
from lastword.cli.flags.table import SERVING
from lastword.cli.loading import service_from_flags
from lastword.drafting.pacing import Pacer
from lastword.engines.llama.engine import LlamaEngine
from lastword.scheduler.settings import Settings
from lastword.server.app import create_app
from lastword.service import Service

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LASTWORD = [sys.executable, "-m", "lastword"]
_TRUSTING_NOBODY = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""Each client would otherwise load the system's certificates, which takes longer than most tests."""


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def closed(**properties):
    """An object that has all these properties and no others. A string stands for a type."""
    properties = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in properties.items()}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def tool(name, **properties):
    return {"type": "function", "function": {"name": name, "parameters": closed(**properties)}}


@dataclass
class Reply:
    content: str
    reasoning: str
    calls: list
    finish: str
    tokens: int
    report: dict
    cached: int = field(default=0, compare=False)
    timings: dict = field(default_factory=dict, compare=False)


@dataclass
class Server:
    url: str
    service: Service
    client: openai.OpenAI
    http: httpx.Client

    def connect(self):
        return socket.create_connection((self.http.base_url.host, self.http.base_url.port))

    def create(self, prompt="Go.", stream=False, **fields):
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        body = {"temperature": 0, "max_tokens": 200} | fields
        create = self.client.chat.completions.create
        return create(model=self.service.name, messages=messages, stream=stream, extra_body=body)

    def plain(self, prompt="Go.", **fields):
        whole = self.create(prompt, **fields).model_dump()
        message = whole["choices"][0]["message"]
        calls = [(call["function"]["name"], call["function"]["arguments"]) for call in message["tool_calls"] or []]
        texts = message["content"] or "", message.get("reasoning_content", "")
        return _reply(*texts, calls, whole["choices"][0]["finish_reason"], whole)

    def chunks(self, prompt="Go.", **fields):
        fields = {"stream_options": {"include_usage": True}} | fields
        return [chunk.model_dump() for chunk in self.create(prompt, stream=True, **fields)]

    def streamed(self, prompt="Go.", **fields):
        *chunks, last = self.chunks(prompt, **fields)
        deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
        calls = {}
        for call in (call for delta in deltas for call in delta["tool_calls"] or []):
            name, arguments = calls.get(call["index"], (call["function"]["name"], ""))
            calls[call["index"]] = name, arguments + call["function"]["arguments"]
        texts = ("".join(delta.get(name) or "" for delta in deltas) for name in ("content", "reasoning_content"))
        return _reply(*texts, list(calls.values()), chunks[-1]["choices"][0]["finish_reason"], last)

    def ask(self, prompt="Go.", **fields):
        reply = self.plain(prompt, **fields)
        assert self.streamed(prompt, **fields) == reply
        return reply

    def refusal(self, prompt="Go.", status=400, **fields):
        """The message of the error that a request must get."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        response = self.http.post("/v1/chat/completions", json={"messages": messages, "temperature": 0} | fields)
        assert response.status_code == response.json().get("error", {}).get("code") == status, response.text
        return response.json()["error"]["message"]


def whole_draft(draft, in_data):
    return len(draft.tokens)


class EagerPacer(Pacer):
    """Every draft pays, and nothing depends on how long anything takes."""

    overlaps = False

    def least_chance(self, sequences, in_data):
        return 0

    def pays_for_reshaping(self, plain_tokens, drafts):
        return True

    def cost(self, micro_batches, tokens):
        return 1

    def lone_length(self, draft, in_data):
        return whole_draft(draft, in_data)

    def slow_seconds(self, sequences):
        return math.inf

    def prompt_chunk(self, most):
        return most


def eager(server):
    """`server` may be a service."""
    engine = getattr(server, "service", server).engine
    engine._pacer.__class__ = EagerPacer
    for drafter in engine._drafters:
        if expense := getattr(drafter, "_expense", None):
            expense.pays = lambda wanted, *_: bool(wanted)
    return server


def _reply(content, reasoning, calls, finish, last):
    usage = last["usage"]
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    return Reply(
        content, reasoning, calls, finish, usage["completion_tokens"], last["lastword"], cached, last["timings"]
    )


@contextmanager
def hosting(service, **app_options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        server = uvicorn.Server(uvicorn.Config(create_app(service, **app_options), log_level="warning", lifespan="off"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        transport = openai.DefaultHttpxClient(verify=_TRUSTING_NOBODY)
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=120, http_client=transport)
        try:
            with client, httpx.Client(base_url=url, timeout=120, verify=_TRUSTING_NOBODY) as http:
                yield Server(url, service, client, http)
        finally:
            server.should_exit = True
            thread.join()


def engine_for(model, settings):
    if not model.is_dir():
        return LlamaEngine(model, settings)
    from lastword.engines.mlx.engine import MlxEngine

    return MlxEngine(model, settings)


@contextmanager
def serving(model, *, template=None, turn_format=None, defaults=None, app_options=None, **settings):
    """`settings` are the engine's."""
    with closing(engine_for(model, Settings(**{"context_size": 4096, "threads": 1} | settings))) as engine:
        service = Service(engine, template=template, turn_format=turn_format, defaults=defaults)
        with hosting(service, **(app_options or {})) as server:
            yield server


def given(flags, **variables):
    return reading.read(shlex.split(flags), variables, SERVING)


@contextmanager
def serving_with(flags):
    """The model that `lastword serve` would open with these flags, served in this process."""
    with service_from_flags(given(f"-t 1 {flags}")) as service, hosting(service) as server:
        yield server


@dataclass
class Launched:
    url: str
    said: str
    """Its standard output, up to the address."""
    log_file: Path
    pid: int

    @property
    def log(self):
        return self.log_file.read_text()


@contextmanager
def launched(flags, **variables):
    """`lastword serve` in a process of its own."""
    command = [*LASTWORD, "serve", "--port", "0", "-t", "1", *shlex.split(flags)]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=os.environ | variables) as process,
    ):
        try:
            said = ""
            while "listening:" not in said:
                said += (line := process.stdout.readline())
                assert line, Path(log.name).read_text()
            yield Launched(said.split()[-1], said, Path(log.name), process.pid)
        finally:
            process.kill()
