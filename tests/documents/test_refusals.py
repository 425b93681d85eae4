"""A source that cannot work is refused on saving, with the cause."""

import pytest
from django.core.exceptions import ValidationError

from exchange.models import Bus, Cluster, Source

DEEP = {"rank": 1}
for _ in range(11):
    DEEP = {"not": DEEP}


@pytest.fixture
def refusal(db):
    bus = Bus.objects.create(name="b", topic="t", cluster=Cluster.objects.create(name="c", bootstrap_servers="x:1"))

    def refuse(**settings):
        with pytest.raises(ValidationError) as raised:
            bus.sources.create(**{"model": "documents.Item", **settings})
        assert not Source.objects.exists()
        [(setting, [text])] = raised.value.message_dict.items()
        return setting, text

    return refuse


CASES = [
    ("children", ["values.atribute.values"], 'Did you mean "attribute"?'),
    ("children", ["values.attribute"], 'List it under "related"'),
    ("related", ["author.friends"], 'List it under "children"'),
    ("related", ["remarks.subject"], 'no "subject"'),
    ("related", ["values."], 'no ""'),
    ("related", ["sections" + ".parent" * 10], "more than 10 relations"),
    ("fields", ["maker.txet"], 'Did you mean "text"?'),
    ("exclude", ["author.email"], 'no "author.email"'),
    ("mask", {"txet": "hash"}, 'Did you mean "text"?'),
    ("mask", {"text": "hsah"}, 'Did you mean "hash"?'),
    ("mask", {"id": "hash"}, "is in the key"),
    ("mask", {"author.email": "hash"}, '"author" is not embedded'),
    ("mask", ["text"], "must be an object"),
    ("rename", {"text": "rank"}, 'both be called "rank"'),
    ("rename", {"text": ""}, "1 to 200 visible characters"),
    ("rename", {"text": 5}, "must be an object"),
    ("filter", ["rank"], "A filter is an object"),
    ("filter", {"rnak": 1}, 'Did you mean "rank"?'),
    ("filter", {"author__emial": "a"}, 'Did you mean "email"?'),
    ("filter", {"rank__gtee": 1}, 'Did you mean "gte"?'),
    ("filter", {"_connector": "OR"}, 'no "_connector"'),
    ("filter", {"rank": "five"}, "cannot take this value"),
    ("filter", {"rank": float("nan")}, "only JSON"),
    ("filter", {"text": ["a"]}, 'use "in" for a list'),
    ("filter", {"text": "a\0"}, "NUL"),
    ("filter", {"text__in": "ab"}, "Give a list"),
    ("filter", {"rank__range": [1]}, "two values"),
    ("filter", {"author__isnull": "no"}, "true or false"),
    ("filter", {"text__regex": "("}, "The database refuses this filter"),
    ("filter", {"any": []}, "None of them can be empty"),
    ("filter", {"any": [{"rank": 1}, {"values.rank": 1}]}, "about the object, or about one list"),
    ("filter", {"author.rank": 1}, 'write "__" instead'),
    ("filter", DEEP, "nested 10 deep"),
    ("filter", {"any": [{"rank": rank} for rank in range(101)]}, "100 lookups"),
    ("filter", {"author__password__startswith": "a"}, "a password or a token"),
    ("filter", {"not": {"author_id__password": "a"}}, "a password or a token"),
]


def test_a_wrong_setting_is_refused(refusal):
    for setting, value, expected in CASES:
        named, text = refusal(**{setting: value})
        assert (named, expected in text) == (setting, True), (value, text)


def test_a_foreign_key_to_the_key_cannot_be_masked(refusal):
    assert "is in the key" in refusal(children=["values"], mask={"values.item": "hash"})[1]
    assert "is in the key" in refusal(model="documents.Partner", mask={"id": "hash"})[1]


def test_a_hash_needs_its_key(refusal, settings):
    settings.EXCHANGE = {}
    assert "MASK_KEY" in refusal(mask={"text": "hash"})[1]


def test_nothing_reaches_a_model_that_may_not_be_exported(refusal, settings):
    settings.EXCHANGE = {"ALLOWED_MODELS": ["documents.Item", "documents.Value"]}
    for given in (
        {"related": ["values.attribute"]},
        {"fields": ["sections.text"]},
        {"filter": {"values__attribute__text": "a"}},
        {"children": ["values"], "filter": {"not": {"values.attribute__rank": 1}}},
    ):
        assert "ALLOWED_MODELS" in refusal(**given)[1]
    assert Source(model="documents.Item", filter={"author": 1, "sections__in": [1], "author__id__gt": 0}).document()
