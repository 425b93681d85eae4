from collections.abc import Sequence
from functools import cached_property
from typing import Any

from django.db import DataError

from exchange.handlers import ImportHandler, Message, PermanentError, handler
from exchange.incoming.replica.mapping import Mapping
from exchange.incoming.replica.target import Change, Target


@handler("models")
class ModelsHandler(ImportHandler):
    """Built in: upserts and deletes rows as the built-in export handler sends them."""

    @classmethod
    def check_parameters(cls, parameters: dict[str, Any]) -> None:
        Mapping(parameters)

    def handle(self, message: Message) -> None:
        self.handle_many([message])

    def handle_many(self, messages: Sequence[Message]) -> None:
        """The same as one after the other, with neighbours of one kind written together."""
        together: dict[str, Change] = {}
        kind = None
        for message in messages:
            target = self.mapping.target(message.topic)
            change = target.read(message)
            key = target.key.text(change.key)
            if kind != (its_kind := (target, change.is_set, bool(change.rows))) or key in together:
                _apply(kind, together)
                kind, together = its_kind, {}
            together[key] = change
        _apply(kind, together)

    @cached_property
    def mapping(self) -> Mapping:
        return Mapping(self.parameters)


def _apply(kind: tuple[Target, bool, bool] | None, changes: dict[str, Change]) -> None:
    try:
        if kind:
            kind[0].apply(list(changes.values()))
    except DataError as error:
        raise PermanentError(f"The database refuses a value: {error}") from None
