"""What to tell a client that calls a route of another server."""

from __future__ import annotations

import re

from lastword.core.errors import LastwordError, NotFoundError, NotSupportedError

_ADVICE = {
    r"/api/(pull|push|create|copy|delete|blobs/.*)": (
        "models are not managed over HTTP; start the server with -m FILE or -hf USER/REPO, which downloads, "
        "or keep the files in the folder of --models-dir"
    ),
    r"/api/v[01]/.*": "this is the route of another server's own API; use /v1/chat/completions and /v1/models",
    r"/models/(load|unload)": "this server has one model; for several, start it with --models-dir and no -m or -hf",
    r"/models/sse": "no events are sent about models; ask /models, which has the status of each",
    r"/infill": "write the model's fill-in-the-middle markers into the prompt of /completion",
    r"/slots/[^/]+": "slots are not saved or erased by hand; cache_prompt: false keeps a request from reusing one",
    r"(/v1)?/audio/.*|/tts": "only text is read and written; keep llama-server or whisper.cpp for sound",
    r"/v1/images/.*": "only text is read and written",
    r"/tools|/cors-proxy": "the server runs no tools; send them in `tools`, and run the calls in your client",
    r"/v1/streams?(/.*)?|/v1/chat/completions/control": "a stream ends with its connection; close that to stop it",
    r"(/v1)?/responses/.+": "no response is stored for reading; to go on from one, send previous_response_id",
    r"/v1/(files|batches)(/.*)?": "nothing is stored; for many prompts, use `lastword run --jsonl`",
    r"/v1/systemone": "use /v1/chat/completions, with an enum in the schema",
}
_PROBED = re.compile(r"/api/v[01]/")


def missing_route(path: str) -> LastwordError:
    """Clients probe for some of these with GET, and take only a 404 to mean "another kind of server"."""
    for pattern, advice in _ADVICE.items():
        if re.fullmatch(pattern, path):
            return (NotFoundError if _PROBED.match(path) else NotSupportedError)(f"{path[:100]}: {advice}")
    return NotFoundError("there is no such route; the usual one is /v1/chat/completions, and /openapi.json lists all")
