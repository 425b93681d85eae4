"""One read takes no more objects than fit in memory."""

import tracemalloc

import pytest
from django.db import connection

from exchange.outgoing import reading
from tests.formats.reads import by_python, by_sql, document_of
from tests.sample.models import Category, Everything, Product

LIMIT = 200_000
LARGE = "x" * 30_000
both_ways = pytest.mark.parametrize("read", [by_python, pytest.param(by_sql, marks=pytest.mark.postgres)])


@pytest.fixture(autouse=True)
def small_limit(db, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", LIMIT)


def sizes_of_reads(read, document, rows):
    """Reads all objects, and checks that each comes once and in order. Returns the size of each read."""
    keys, sizes = [str(row.pk) for row in rows], []
    while keys:
        result = read(document, keys)
        count = len(result.found)
        assert count
        assert (set(result.found), result.deferred) == (set(keys[:count]), keys[count:])
        sizes.append(sum(map(len, result.found.values())))
        keys = result.deferred
    return sizes


@both_ways
@pytest.mark.parametrize(
    ("field", "large"),
    [("text", LARGE), ("document", [LARGE]), ("blob", LARGE.encode()[:20_000])],
    ids=["text", "json", "binary"],
)
def test_large_rows_after_small_ones_are_deferred(read, field, large):
    rows = [Everything.objects.create(**({field: large} if 30 <= n < 50 else {})) for n in range(60)]
    sizes = sizes_of_reads(read, document_of(Everything, fields=[field]), rows)
    assert max(sizes) <= LIMIT * 4 / 3 < sum(sizes)  # Base64 adds a third.


@both_ways
def test_an_object_over_the_limit_comes_alone(read):
    rows = [Product.objects.create(name=name) for name in ("", LARGE * 10, "")]
    assert [size > LIMIT for size in sizes_of_reads(read, document_of(Product), rows)] == [False, True, False]


def test_written_messages_hold_no_more_memory_than_their_bytes():
    document, keys = document_of(Product), [str(Product.objects.create(name=LARGE).pk) for _ in range(3)]
    by_python(document, keys)
    tracemalloc.start()
    read = by_python(document, keys)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 3 * sum(map(len, read.found.values()))


def test_embedded_rows_count():
    rows = [Product.objects.create(name=LARGE, category=Category.objects.create()).category for _ in range(20)]
    assert max(sizes_of_reads(by_python, document_of(Category, children=["products"]), rows)) <= LIMIT


@pytest.mark.postgres
def test_small_rows_take_one_round_trip_also_after_large_ones(tmp_path):
    document = document_of(Product)
    sizes_of_reads(by_sql, document, [Product.objects.create(name=LARGE) for _ in range(10)])
    keys = [str(Product.objects.create().pk) for _ in range(10)]
    by_sql(document, keys)
    with (tmp_path / "trace").open("w") as trace:
        connection.connection.pgconn.trace(trace.fileno())
        found = [len(reading.render(document, some).found) for some in (keys[:1], [*keys, "0"])]
        connection.connection.pgconn.untrace()
    assert found == [1, 10]
    assert (tmp_path / "trace").read_text().count("ReadyForQuery") == 2
