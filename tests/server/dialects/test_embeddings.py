"""Embeddings and reranking, on trained models. The expected figures are those that their makers publish."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from support.ggufs import ARCHITECTURES, random_model
from support.servers import serving_with

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
SENTENCES = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
QUERY = "How many people live in Berlin?"
DOCUMENTS = [
    "Berlin is well known for its museums.",
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
]


@pytest.fixture(scope="module")
def embedder():
    with serving_with(f"-hf {EMBEDDER} --embeddings") as server:
        yield server


@pytest.fixture(scope="module")
def reranker():
    with serving_with(f"-hf {RERANKER} --reranking") as server:
        yield server


def vectors(server, input, **fields):
    reply = server.client.embeddings.create(model=server.service.name, input=input, **fields)
    return np.array([item.embedding for item in reply.data])


def test_similarities_are_the_published_ones(embedder):
    found = vectors(embedder, SENTENCES)
    assert found @ found.T == pytest.approx(
        np.array([[1, 0.666, 0.105], [0.666, 1, 0.141], [0.105, 0.141, 1]]), abs=0.01
    )


@pytest.mark.parametrize("text", ["Ça va? Naïve CAFÉ-goers paid $3.50", "東京 is  big\n\tindeed 😀", "unaffable ##s"])
def test_tokens_are_those_of_the_models_own_tokenizer(embedder, text):
    own = tokenizers.Tokenizer.from_file(hf_hub_download(EMBEDDER, "tokenizer.json"))
    own = own.compile() if hasattr(own, "compile") else own
    ids = [token for token in own.encode(text).ids if token]
    assert vectors(embedder, text) == pytest.approx(vectors(embedder, ids), abs=1e-6)


def test_every_form_of_reply_holds_the_same_vector(embedder):
    [packed] = vectors(embedder, SENTENCES[0])
    assert vectors(embedder, SENTENCES[0], encoding_format="float")[0] == pytest.approx(packed)
    [native] = embedder.http.post("/embedding", json={"content": SENTENCES[0]}).json()
    assert native["embedding"][0] == pytest.approx(packed)
    [short] = vectors(embedder, SENTENCES[0], dimensions=64)
    assert short == pytest.approx(packed[:64] / np.linalg.norm(packed[:64]), abs=1e-6)


def test_inputs_that_share_passes_keep_their_own_vectors(embedder):
    batches = [[f"Order {client} has {number} " + "boxes " * (number % 7) for number in range(40)] for client in "abc"]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda texts: vectors(embedder, texts), batches))
    for texts, found in zip(batches, together, strict=True):
        for index in (0, 17, 39):
            assert found[index] @ vectors(embedder, texts[index])[0] > 0.999


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"input": ["fine", "word " * 600]}, "input[1]: it has 602 tokens"),
        ({"input": "x" * 1_000_000}, "input[0]: it has 1000000 characters"),
        ({"input": [99_999]}, "no token 99999"),
        ({"input": [[9906, 1917]]}, "check_embedding_ctx_length=False"),
        ({"input": ["fine", [101, 9906]]}, "input[1]: its ids lack"),
        ({"input": "a", "truncate_prompt_tokens": 2}, "truncate_prompt_tokens: it leaves no room"),
        ({"input": [[]]}, "input[0]: it is empty"),
        ({"input": []}, "input"),
        ({"input": "a", "dimensions": 385}, "only 384"),
    ],
)
def test_a_bad_input_is_named_before_any_work(embedder, monkeypatch, body, cause):
    monkeypatch.setattr(embedder.service.engine.facts.embedder, "submit", None)
    response = embedder.http.post("/v1/embeddings", json=body)
    assert (response.status_code, cause in response.json()["error"]["message"]) == (400, True)


def test_a_long_input_is_cut_only_on_request(embedder):
    cut = vectors(embedder, "word " * 600, extra_body={"truncate": True})
    assert cut == pytest.approx(vectors(embedder, "word " * 510))


@pytest.mark.parametrize(("limit", "words"), [(-1, 510), (7, 5), (9999, 510)])
def test_vllms_limit_cuts_an_input(embedder, limit, words):
    cut = vectors(embedder, "word " * 600, extra_body={"truncate_prompt_tokens": limit})
    assert cut == pytest.approx(vectors(embedder, "word " * words))


def test_a_model_is_not_asked_for_what_it_cannot_do(embedder, reranker):
    assert "generates no text" in embedder.refusal(status=501)
    assert reranker.http.post("/v1/embeddings", json={"input": "a"}).status_code == 501


def test_scores_are_the_published_ones(reranker):
    reply = reranker.http.post("/v1/rerank", json={"query": QUERY, "documents": DOCUMENTS}).json()
    assert [result["index"] for result in reply["results"]] == [1, 0]
    assert [result["relevance_score"] for result in reply["results"]] == pytest.approx([8.607, -4.320], abs=0.1)
    body = {"query": QUERY, "texts": DOCUMENTS, "top_n": 1, "return_text": True}
    [best] = reranker.http.post("/rerank", json=body).json()
    assert (best["index"], best["text"]) == (1, DOCUMENTS[1])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_model_that_generates_can_embed_too(tmp_path, architecture):
    model, texts = random_model(tmp_path, architecture), ["A short one.", "And one that is a good deal longer. " * 3]
    with serving_with(f"-m {model} -c 512 --embeddings --pooling none") as server:
        rows = [item["embedding"] for item in server.http.post("/embedding", json={"content": texts}).json()]
    for pooling, pool in {"mean": lambda each: np.mean(each, axis=0), "last": lambda each: each[-1]}.items():
        with serving_with(f"-m {model} -c 512 --embeddings --pooling {pooling} --embd-normalize -1") as server:
            assert vectors(server, texts) == pytest.approx(np.array([pool(each) for each in rows]), abs=0.02)
            assert server.plain(max_tokens=3).tokens == 3
