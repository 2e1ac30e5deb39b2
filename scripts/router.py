"""Put a router under load while one of its children is killed, and measure what it costs. See CONTRIBUTING.md."""

import argparse
import json
import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

CHAT = "/v1/chat/completions"


@contextmanager
def serving(*flags: object) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    command = [sys.executable, "-m", "lastword", "serve", *map(str, flags), "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen([*command, "-lv", "1"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next((line.split()[1] for line in server.stdout if line.startswith("listening:")), None)
            with httpx.Client(base_url=url or sys.exit("the server has stopped"), timeout=300, trust_env=False) as http:
                yield http, psutil.Process(server.pid)
        finally:
            server.terminate()


def request(model: str, prompt: str = "Go.", **fields: object) -> dict:
    return {"model": model, "messages": [{"role": "user", "content": prompt}], "temperature": 0} | fields


def answer(http: httpx.Client, model: str, stream: bool) -> tuple[str, str] | dict:
    """The name in the reply and its text, or the error."""
    reply = http.post(CHAT, json=request(model, max_tokens=16, stream=stream))
    if not stream or reply.is_error:
        whole = reply.json()
        return whole.get("error") or (whole["model"], whole["choices"][0]["message"]["content"])
    chunks = [json.loads(line[6:]) for line in reply.text.split("\n") if line.startswith("data: {")]
    if "error" in chunks[-1] or not reply.text.endswith("data: [DONE]\n\n"):
        return chunks[-1].get("error", {"message": "the stream just ended"})
    return chunks[0]["model"], "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)


def child_of(router: psutil.Process, model: str) -> psutil.Process | None:
    for child in router.children():
        with suppress(psutil.Error):
            if model in child.cmdline():
                return child
    return None


def load(http: httpx.Client, router: psutil.Process, texts: dict[str, str], requests: int, clients: int) -> Counter:
    """`texts` is what each model says. After a third of the requests, the next model that answers is killed."""
    killed: list[str] = []
    most = [0]

    def send(number: int) -> str:
        model = random.Random(number).choice(sorted(texts))
        result = answer(http, model, stream=bool(number % 2))
        most[0] = max(most[0], len(router.children()))
        if isinstance(result, dict):
            is_clear = killed[:1] == [model] and result.get("code") in (500, 502) and model in result["message"]
            return "clear error" if is_clear else f"unclear error: {result}"
        if number >= requests // 3 and not killed and (child := child_of(router, model)):
            killed.append(model)
            if killed[0] == model:  # Two threads may have come here.
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        return "right" if result == (model, texts[model]) else f"wrong: {result} for {model}"

    with ThreadPoolExecutor(clients) as threads:
        return Counter(threads.map(send, range(requests))) + Counter({"killed": bool(killed), "most children": most[0]})


def timed(http: httpx.Client, model: str, tokens: int) -> tuple[float, float]:
    """Seconds to the first token, and to the last."""
    body = request(model, "Tell a long story.", max_tokens=tokens, ignore_eos=True, stream=True)
    began, first = time.perf_counter(), None
    with http.stream("POST", CHAT, json=body) as reply:
        for line in reply.raise_for_status().iter_lines():
            if not first and line.startswith("data: {") and json.loads(line[6:])["choices"][0]["delta"].get("content"):
                first = time.perf_counter() - began
    return first, time.perf_counter() - began


def costs(model: Path, flags: list[str]) -> tuple[float, float]:
    """The share of the direct speed, and the milliseconds added to the first token. The two take turns."""
    flags = ["-m", str(model), "--spec-type", "none", *flags]
    with serving(*flags) as (direct, _), serving(*flags, "--sleep-idle-seconds", 3600) as (routed, _):
        firsts = [[timed(http, "", 2)[0] for http in (direct, routed)] for _ in range(60)]
        wholes = [[timed(http, "", 64)[1] for http in (direct, routed)] for _ in range(9)]
    return statistics.median(a / b for a, b in wholes), 1000 * statistics.median(b - a for a, b in firsts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models-dir", type=Path, required=True, help="three models that answer differently")
    parser.add_argument("-m", "--model", type=Path, required=True, help="the model to time")
    parser.add_argument("--requests", type=int, default=500)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("flags", nargs="*", help="for the servers, after --")
    args = parser.parse_args()
    with serving("--models-dir", args.models_dir, "--models-max", 2, *args.flags) as (http, router):
        idle = router.memory_info().rss / 1e6
        names = [model["id"] for model in http.get("/models").json()["data"] if model["source"] == "models_dir"]
        texts, began = {name: answer(http, name, False)[1] for name in names}, time.perf_counter()
        outcomes = load(http, router, texts, args.requests, args.clients)
        print(f"{dict(outcomes)} in {time.perf_counter() - began:.0f} s")
        after, processes = router.memory_info().rss / 1e6, router.children(recursive=True)
    left = [process for process in processes if process.is_running()]
    print(f"processes left: {len(left)}\nthe router's memory: {idle:.0f} MB idle, {after:.0f} MB after the load")
    ratio, added = costs(args.model, args.flags)
    print(f"speed through the router: {ratio:.3f} of the direct one\nadded to the first token: {added:.1f} ms")
    is_right = outcomes["right"] + outcomes["clear error"] == args.requests and outcomes["most children"] <= 2
    return 0 if is_right and not left and max(idle, after) < 100 and ratio >= 0.97 and added <= 5 else 1


if __name__ == "__main__":
    sys.exit(main())
