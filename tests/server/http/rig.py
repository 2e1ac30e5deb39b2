"""Servers on loopback whose engine can be held still, and clients that misbehave."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families

from lastword.engines.llama.engine import LlamaEngine
from lastword.scheduler.settings import Settings
from lastword.server.app import create_app
from lastword.server.http.policy import Policy
from lastword.server.http.server import Server
from lastword.service import Service

CHAT = "/v1/chat/completions"
PATIENCE = 60


def chat(prompt="Go.", **fields):
    return {"messages": [{"role": "user", "content": prompt}], "max_tokens": 4, "temperature": 0} | fields


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


def error_of(response, status):
    assert response.status_code == status, response.text
    assert response.json()["error"]["code"] == status
    return response.json()["error"]


def events(text):
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]


def received(connection):
    """All that comes until the server closes or resets the connection."""
    data = b""
    try:
        while part := connection.recv(1 << 16):
            data += part
    except ConnectionResetError:
        pass
    return data.decode()


class Client(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=PATIENCE, trust_env=False)

    def chat(self, prompt="Go.", headers=None, **fields):
        return self.post(CHAT, json=chat(prompt, **fields), headers=headers)

    def metrics(self):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}

    def load(self):
        """Choices that run, places in the queue, and requests in flight."""
        found = self.metrics()
        names = "llamacpp:requests_processing", "llamacpp:requests_deferred", "lastword_requests_in_flight"
        return tuple(found[name] for name in names)

    def connect(self, data=b""):
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(PATIENCE)
        connection.connect(("127.0.0.1", self.base_url.port))
        connection.sendall(data)
        return connection

    def begin(self, body, missing=0):
        """Send a chat request but for its last `missing` bytes, and read nothing."""
        data = json.dumps(body).encode()
        head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {len(data)}\r\n\r\n"
        return self.connect(head.encode() + data[: len(data) - missing])


class Brake:
    """Calls to a method wait while the brake is held, and fail once it has a `fault`."""

    def __init__(self, owner, name):
        self.fault = None
        self._free = threading.Event()
        self.hold, self.release = self._free.clear, self._free.set
        self.release()
        method = getattr(owner, name)

        def braked(*arguments):
            assert self._free.wait(PATIENCE)
            if self.fault:
                raise self.fault
            return method(*arguments)

        setattr(owner, name, braked)


@contextmanager
def running(model, *, keys=(), slots=2, **policy):
    settings = Settings(context_size=8192, threads=1, slots=slots)
    with closing(LlamaEngine(model, settings)) as engine, socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)  # A reader that stalls is felt at once.
        service = Service(engine)
        app = create_app(service, keys, Policy(**{"shutdown_timeout": 0} | policy))
        server = Server(app)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        with Client(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
            client.app, client.server, client.service = app, server, service
            client.passes, client.preparation = Brake(engine._backend, "launch"), Brake(service, "prepare")
            try:
                yield client
            finally:
                client.passes.release()
                client.preparation.release()
                server.should_exit = True
                thread.join()


class Process(subprocess.Popen):
    def __init__(self, model, log, flags):
        self.log = log
        command = [sys.executable, "-m", "lastword", "serve", "-m", model, "-t", "1", "--port", "0", *flags]
        with log.open("w") as errors:
            super().__init__(command, stdout=subprocess.PIPE, stderr=errors, text=True)
        url = next((line.split()[1] for line in self.stdout if line.startswith("listening:")), None)
        assert url, log.read_text()
        self.client = Client(url)

    def __exit__(self, *failure):
        self.client.close()
        self.kill()
        return super().__exit__(*failure)
