"""A stand-in for vLLM and SGLang on loopback. It speaks their protocols as their source does, and fails on demand."""

import asyncio
import codecs
import json
import socket
import threading
from collections import deque

from aiohttp import web
from engines.remote.weights import CONTEXT

# SGLang refuses any other.
_SGLANG_PARAMETERS = {
    *("max_new_tokens", "stop_token_ids", "temperature", "top_p", "top_k", "min_p", "frequency_penalty", "ebnf"),
    *("presence_penalty", "repetition_penalty", "skip_special_tokens", "no_stop_trim", "logit_bias", "sampling_seed"),
}


def sse(event):
    return f"data: {json.dumps(event)}\n\n".encode()


class Double:
    def __init__(self, kind, weights, *, key=None, enforces=True, incremental=True, settings=None):
        self.kind, self.weights, self.key = kind, weights, key
        self.enforces, self.incremental, self.settings = enforces, incremental, settings or {}
        self.stand_ins = deque()
        """Handlers `(double, request, body)` that take the next requests for tokens in the model's place."""
        self.bodies, self.peers, self.running = [], [], 0
        self.port, self.health = 0, 200
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.start()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def start(self):
        app = web.Application(middlewares=[self._check_key], client_max_size=1 << 24)
        app.router.add_get("/{path:health|v1/models|server_info}", self._describe)
        app.router.add_post("/v1/completions" if self.kind == "vllm" else "/generate", self._generate)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self._call(self._runner.setup())
        self._call(web.SockSite(self._runner, listener).start())

    def kill(self):
        if self._runner.sites:
            self._call(self._runner.cleanup())

    def close(self):
        self.kill()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    @web.middleware
    async def _check_key(self, request, handler):
        given = request.headers.get("Authorization")
        if self.key and given != f"Bearer {self.key}" and request.path != "/health":
            return web.json_response({"error": f"Unauthorized: {given}"}, status=401)  # As a careless proxy might.
        return await handler(request)

    async def _describe(self, request):
        models = {"data": [{"id": "served", "max_model_len": CONTEXT}]}
        status = self.health if request.path == "/health" else 200
        return web.json_response(models if request.path == "/v1/models" else self.settings, status=status)

    async def _generate(self, request):
        self.bodies.append(body := await request.json())
        self.peers.append(request.transport.get_extra_info("peername"))
        self.running += 1
        try:
            return await (self.stand_ins.popleft() if self.stand_ins else Double._answer)(self, request, body)
        finally:
            self.running -= 1

    async def _answer(self, request, body):
        try:
            events = self.events(body)
        except ValueError as error:
            events = [{"error": {"message": str(error), "code": 400}}]
            if self.kind == "vllm":
                return web.json_response(events[0], status=400)
        return await self.stream(request, events)

    async def stream(self, request, events, then=None):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for event in events:
            await response.write(sse(event))
            await asyncio.sleep(0)
        await (then(request) if then else response.write(b"data: [DONE]\n\n"))
        return response

    def events(self, body):
        if self.kind == "vllm":
            prompt, wishes, likeliest = body["prompt"], body, body.get("logprobs")
            grammar, most = body.get("structured_outputs", {}).get("grammar"), body["max_tokens"]
        else:
            prompt, wishes, likeliest = body["input_ids"], body["sampling_params"], body.get("top_logprobs_num")
            grammar, most = wishes.get("ebnf"), wishes["max_new_tokens"] or CONTEXT - len(prompt)
            if unknown := wishes.keys() - _SGLANG_PARAMETERS:
                raise ValueError(f"unknown sampling parameters: {unknown}")
        if not 0 < most <= CONTEXT - len(prompt):
            raise ValueError(f"the maximum context length is {CONTEXT} tokens")
        cached = self.weights.cached(prompt) if body.get("cache_salt") == self.weights.salt else 0
        self.weights.salt = body.get("cache_salt")
        samples = self.weights.generate(prompt, grammar if self.enforces else None, most, wishes, likeliest)
        steps = self._steps(samples, most, {self.weights.eos, *wishes["stop_token_ids"]})
        return (_vllm_events if self.kind == "vllm" else self._sglang_events)(steps, likeliest is not None, cached)

    def _steps(self, samples, most, ends):
        utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        for count, (token, logprob, others) in enumerate(samples, 1):
            finish = "stop" if token in ends else "length" if count == most else None
            text = "" if token in ends else utf8.decode(self.weights.tokenizer.decode_bytes([token]))
            yield token, logprob, others, text, finish

    def _sglang_events(self, steps, with_odds, cached):
        tokens, odds, tops, whole = [], [], [], ""
        for token, logprob, others, text, finish in steps:
            tokens.append(token)
            odds.append([logprob, token, None])
            tops.append([[value, other, None] for other, value in others.items()] or None)
            whole += text
            sent = slice(-1 if self.incremental else 0, None)
            meta = {"completion_tokens": len(tokens), "cached_tokens": cached}
            meta["finish_reason"] = finish and {"type": finish}
            if with_odds:
                meta |= {"output_token_logprobs": odds[sent], "output_top_logprobs": tops[sent]}
            yield {"text": text if self.incremental else whole, "output_ids": tokens[sent], "meta_info": meta}


def _vllm_events(steps, with_odds, cached):
    for token, logprob, others, text, finish in steps:
        tops = {f"token_id:{other}": value for other, value in ({token: logprob} | others).items()}
        odds = {"token_logprobs": [logprob], "top_logprobs": [tops]} if with_odds else None
        yield {"choices": [{"text": text, "token_ids": [token], "logprobs": odds, "finish_reason": finish}]}
    yield {"choices": [], "usage": {"prompt_tokens_details": {"cached_tokens": cached}}}
