import json
from contextlib import contextmanager

import pytest
from pydantic import BaseModel
from support.servers import closed

THOUGHT = "Tides rise twice."
ANSWER = "High water at noon in Sète."
PORT = closed(port="string")


class Tide(BaseModel):
    port: str
    metres: float


BREST = Tide(port="Brest", metres=7.5)


def events(response):
    """The data of each server-sent event."""
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    lines = [line.removeprefix("data: ") for line in response.text.split("\n") if line.startswith("data: ")]
    return [json.loads(line) for line in lines if line != "[DONE]"]


def refusal(server, path, body):
    response = server.http.post(path, json=body)
    assert response.status_code == 400, response.text
    return response.json()["error"]["message"]


@contextmanager
def watching_prompts(server):
    """The text of each prompt that reaches the engine."""
    prompts, submit = [], server.service.engine.submit

    def watched(jobs):
        prompts.extend(server.service.vocabulary.decode(job.decoder.transcript.tokens).decode() for job in jobs)
        submit(jobs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server.service.engine, "submit", watched)
        yield prompts


def in_order(text, *parts):
    places = [text.index(part) for part in parts]
    return places == sorted(places)
