"""On a remote engine each branch is a request, and has the outcome that it has in libllama."""

from contextlib import closing

from engines.remote.double import Double
from engines.remote.weights import Weights
from support.ggufs import FAMILIES, random_model
from support.probing import probe, replies, taken
from support.repositories import repository_of


def test_branches_write_what_they_write_locally(kind, stack, front, serve, tmp_path, monkeypatch):
    model = random_model(tmp_path, "llama")
    repository = repository_of(model, FAMILIES["plain"].end)
    engine = stack.enter_context(closing(Double(kind, stack.enter_context(closing(Weights(model, repository))))))
    engine.repository, outcomes = repository, probe(monkeypatch)
    found = []
    for server in (serve(model), front(engine)):
        answers = replies(server, temperature=0, clients=1)
        found.append((answers, {seed: [each[:-1] for each in own] for seed, own in taken(outcomes).items()}))
    (answers, local), (remote_answers, remote) = found
    assert answers == remote_answers
    # Locally the last token is forced, so a search that runs beside it is dropped.
    assert {seed: remote[seed][: len(own)] for seed, own in local.items()} == local
    assert sum(map(len, local.values())) > 30
