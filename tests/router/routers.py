"""Real routers, and models whose answers tell them apart."""

import time
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import psutil
from support.ggufs import scripted
from support.servers import Launched, launched

from scripts.router import CHAT, child_of, request

TEXTS = {"ant": "I am the ant.", "bee": "I am the bee.", "cat": "I am the cat."}


def three_models(folder):
    for name, text in TEXTS.items():
        scripted(folder, "plain", [text]).rename(folder / f"{name}.gguf")
    return folder


def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@dataclass
class Router:
    launch: Launched
    http: httpx.Client
    process: psutil.Process

    def chat(self, model, prompt="Go.", path=CHAT, headers=None, **fields):
        return self.http.post(path, json=request(model, prompt, **{"max_tokens": 8} | fields), headers=headers)

    def says(self, model, **options):
        return self.chat(model, **options).raise_for_status().json()["choices"][0]["message"]["content"]

    def status(self, model):
        return self.http.get(f"/v1/models/{model}").json()["status"]["value"]

    def child(self, model):
        return child_of(self.process, model)

    def metric(self, series):
        lines = self.http.get("/metrics").text.splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(f"{series} ")), None)


@contextmanager
def routing(flags, cache, **variables):
    with (
        launched(flags, LLAMA_CACHE=str(cache), **variables) as launch,
        httpx.Client(base_url=launch.url, timeout=120, verify=False, trust_env=False) as http,
    ):
        yield Router(launch, http, psutil.Process(launch.pid))
