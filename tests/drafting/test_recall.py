"""Earlier replies draft for later ones of the same owner."""

import random

from support.heads import hand_set_pair, speech
from support.servers import eager

from lastword.drafting.recall import Recall

SAID = speech(thoughts=60, fields=3, words_in_a_field=6)


def test_a_reply_drafts_for_its_own_key_alone(serve, tmp_path):
    server = eager(serve(hand_set_pair(tmp_path, "dflash", SAID).model, longest_draft=4))

    def accepted(key, **fields):
        body = {"messages": [{"role": "user", "content": "Go."}], "json_schema": SAID.schema, "temperature": 0}
        reply = server.http.post("/v1/chat/completions", json=body | fields, headers={"x-api-key": key}).json()
        assert reply["choices"][0]["message"]["content"] == SAID.answer
        return reply["timings"].get("draft_n_accepted", 0) / len(SAID.tokens)

    assert accepted("one", cache_prompt=False) == 0
    assert accepted("one") == 0
    assert accepted("one") > 0.7
    assert accepted("one", cache_prompt=False) == 0
    assert accepted("two") == 0


def best(recall, before):
    return next((guess.token for guess in recall.guesses(before, False)), None)


def test_it_offers_what_has_mostly_followed_and_follows_a_change():
    recall = Recall()
    for token in (7, 7, 8, 7, 7, 9):
        recall.learn([1, 2], token)
    assert best(recall, [1, 2]) == 7
    for _ in range(20):
        recall.learn([1, 2], 8)
    assert best(recall, [1, 2]) == 8
    assert best(recall, [1, 3]) is None


def test_a_longer_context_tells_two_texts_apart():
    pick, recall = random.Random(0), Recall()
    texts = [pick.choices(range(20), k=200) for _ in range(2)]
    for text in texts:
        for index in range(1, len(text)):
            recall.learn(text[:index], text[index])
    right = [best(recall, text[:index]) == text[index] for text in texts for index in range(16, len(text))]
    assert sum(right) > 0.95 * len(right)
