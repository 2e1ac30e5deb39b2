import pytest

from lastword.readings.words import label_key, means_none, read_boolean


def test_words_for_no_value():
    assert all(
        map(means_none, ["", " ", "null", "None", "NIL", "N/A", "n.a.", "-", "—", "Not specified.", "(unknown)"])
    )
    assert not any(map(means_none, ["0", "no", "false", "-1", "Nancy", "none of them"]))


def test_words_for_yes_and_no():
    assert {read_boolean(text) for text in ["True", "YES", "y", "on", "1", "Sí", "oui", "Да", "はい", "Yes."]} == {True}
    assert {read_boolean(text) for text in ["False", "no", "N", "OFF", "0", "Nein", "não", "HAYIR", "нет"]} == {False}
    assert {read_boolean(text) for text in ["", "2", "-1", "10", "maybe", "yes and no", "null", "n/a"]} == {None}


@pytest.mark.parametrize(
    "labels",
    [
        ["credit card", "CREDIT_CARD", "CreditCard", " credit-card ", "Credit\xa0Card"],
        ["café", "cafe\u0301", "CAFE", "ｃａｆｅ"],
        ["age 18-25", "AGE_18_25", "Age 18 – 25"],
        ["GPT-4", "gpt4"],
        ["Straße", "STRASSE"],
    ],
)
def test_spellings_of_a_label_share_a_key(labels):
    assert len(set(map(label_key, labels))) == 1


def test_signs_keep_labels_apart():
    labels = ["C++", "C#", "C", "A+", "A-", "A", "1.5", "15", "1-5", "-1", "1", "<5", ">5", "<-5", "=", "≠", "か", "が"]
    assert len(set(map(label_key, labels))) == len(labels)
