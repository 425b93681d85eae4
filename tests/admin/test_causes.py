import pytest
from django.utils import translation

from exchange.admin.shared.display import headline

REFUSED = 'Kafka did not create "%(name)s": %(detail)s'


def test_a_stored_sentence_is_translated_around_its_values():
    values = {"name": "topic", "detail": "100% <b> %(name)s"}
    with translation.override("ru"):
        expected = translation.gettext(REFUSED) % values
        assert headline(REFUSED % values) == expected != REFUSED % values
        assert headline(f"shop.Product 7: {REFUSED % values}") == f"shop.Product 7: {expected}"


@pytest.mark.parametrize("stored", ["KeyError: topic", "3 dead", "Broker: Unknown topic or partition", ""])
def test_other_texts_stay_as_they_are(stored):
    with translation.override("ru"):
        assert headline(stored) == stored
