"""exchange_schemas: prints the buses' schemas, or checks them against the registry."""

import json
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.core.management.base import CommandError

from exchange.errors import RegistryUnavailable
from exchange.management.base import ExchangeCommand
from exchange.models import Bus
from exchange.outgoing.serializing import KEY
from exchange.outgoing.subjects import Subject, subjects

_NO_ANSWER = 2


class Command(ExchangeCommand):
    help = "Print the schemas that this code would send, or check that the registry would take them."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("bus", nargs="?", help="a bus's name; without one, every bus")
        parser.add_argument("--check", action="store_true", help="exit with 1 if the registry would refuse one")

    def handle(self, *_: Any, **options: Any) -> None:
        buses = [Bus.named(options["bus"])] if options["bus"] else Bus.objects.select_related("cluster", "handler")
        if not (found := [subject for bus in buses for subject in subjects(bus)]):
            self.stdout.write("No source is sent with a serde that carries a schema.")
        try:
            refusals = [self._check(one, found) if options["check"] else self._print(one) for one in found]
        except RegistryUnavailable as error:
            raise CommandError(str(error), returncode=_NO_ANSWER) from error
        if any(refusals):
            raise CommandError("\n".join(filter(None, refusals)))

    def _print(self, subject: Subject) -> str:
        text = subject.schema()
        with suppress(ValueError):
            text = json.dumps(json.loads(text), indent=2, ensure_ascii=False)
        self.stdout.write(f"# {subject.name} ({subject.serde.name}, {subject.source.model._meta.label})\n{text}\n\n")
        return ""

    def _check(self, subject: Subject, every: list[Subject]) -> str:
        refusal = subject.refusal()
        verdict = "refused" if refusal else "accepted"
        if not subject.serde.needs_registry:
            verdict = f'not checked, as "{subject.serde.name}" has no registry'
        elif not subject.is_known:
            verdict = "not checked, as the handler picks the topic"
        elif not refusal:
            verdict += "".join(f"\n  Note: {note}." for note in _notes(subject, every))
        self.stdout.write(f"{subject.name}: {verdict}")
        return refusal


def _notes(subject: Subject, every: list[Subject]) -> Iterator[str]:
    """Changes that may break consumers although the registry accepts them, such as a decimal's new scale."""
    if news := subject.news():
        yield news
        if subject.part == KEY:
            yield "every object gets a new key, and its old messages stay. Use a new topic"
    if any(one.name == subject.name and one.kind != subject.kind and one.serde.needs_registry for one in every):
        yield "another source has this subject too, and each is checked alone. See the bus's subject_strategy"
