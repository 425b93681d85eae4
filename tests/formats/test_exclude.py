"""During a rolling deploy, a process may know an excluded field by another name than its source does."""

import pytest
from django.contrib.contenttypes.models import ContentType

from exchange.errors import ExchangeError
from exchange.models import Source
from tests.formats.reads import by_python, by_sql, document_of
from tests.sample.models import Category, Order, Product


def test_nothing_is_sent_until_the_process_knows_the_excluded_name(make_bus):
    rig = make_bus((Category, {"exclude": ["name"]}))
    key = Category.objects.create(name="hush").pk
    Source.objects.update(exclude=["title"])  # As `migrate` does, from code that has renamed the field.
    assert 'excludes "title"' in rig.export(expect="failed").error
    assert rig.messages() == []

    Source.objects.update(exclude=["name"])
    rig.export()
    assert rig.state() == {str(key): {"id": key}}


@pytest.mark.parametrize("read", [by_python, by_sql])
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (Order, {"children": ["lines"], "exclude": ["lines.count"]}),
        (Product, {"related": ["category"], "fields": ["name"], "exclude": ["category.title"]}),
    ],
)
def test_the_same_holds_in_embedded_rows(db, read, model, options):
    with pytest.raises(ExchangeError, match=options["exclude"][0]):
        read(document_of(model, **options), ["1"])


@pytest.mark.parametrize(
    "options",
    [{"exclude": ["name"]}, {"exclude": ["other"], "fields": ["model"]}, {"exclude": ["permission_set.other"]}],
    ids=["removed by a migration", "beside a list of fields", "in rows that are not embedded"],
)
def test_an_unknown_name_that_cannot_leak_stops_nothing(db, options):
    key = str(ContentType.objects.first().pk)
    assert list(by_python(document_of(ContentType, **options), [key]).found) == [key]
