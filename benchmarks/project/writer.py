"""What a trigger costs a writer. The captured table and its twin take turns, so noise hits both alike."""

import time
from collections.abc import Callable

from django.db import connection, transaction
from django.db.models import F

from benchmarks.project.models import Columns, Item, Twin
from exchange.models import LoggedChange, QueueRow, Registration


def compare(saves: int, updated_rows: int, repeats: int) -> dict[str, list[dict[str, float]]]:
    # The first round is dropped. It warms the caches, and leaves free space in the tables, as every later round does.
    rounds = [_round(saves, updated_rows) for _ in range(repeats + 1)][1:]
    return {name: [figures[name] for figures in rounds] for name in rounds[0]}


def _round(saves: int, updated_rows: int) -> dict[str, dict[str, float]]:
    objects = {model: list(model.objects.order_by("pk")[:saves]) for model in (Item, Twin)}

    def save(model: type[Columns], turn: int) -> None:
        objects[model][turn].quantity += 1
        objects[model][turn].save()

    def update(model: type[Columns], _turn: int) -> None:
        model._default_manager.filter(pk__lte=updated_rows).update(quantity=F("quantity") + 1)

    figures = {"save": _take_turns(save, saves)}
    with transaction.atomic():
        figures["save_in_transaction"] = _take_turns(save, saves)
    figures["update"] = _take_turns(update, 2, prepare=lambda: connection.cursor().execute("VACUUM item, twin"))
    registered, written = Registration.objects.count() + LoggedChange.objects.count(), 2 * saves + 2 * updated_rows
    if registered != written:
        raise SystemExit(f"{written} rows were written, but {registered} registered.")
    connection.cursor().execute(f"TRUNCATE {QueueRow._meta.db_table}, {LoggedChange._meta.db_table}")
    return figures


def _take_turns(
    write: Callable[[type[Columns], int], None], turns: int, prepare: Callable[[], object] = lambda: None
) -> dict[str, float]:
    spent = {Item: 0.0, Twin: 0.0}
    for turn in range(turns):
        for model in (Item, Twin) if turn % 2 else (Twin, Item):
            prepare()
            start = time.perf_counter()
            write(model, turn)
            spent[model] += time.perf_counter() - start
    return {
        "captured_ms": spent[Item] / turns * 1000,
        "plain_ms": spent[Twin] / turns * 1000,
        "ratio": spent[Item] / spent[Twin],
    }
