"""The `models` handler, under the name that administrators pick."""

from functools import cached_property
from typing import Any

from django.utils.translation import gettext_noop

from exchange.errors import ExchangeError
from exchange.handlers import ImportHandler, Message, handler
from exchange.incoming.replica.applying import apply
from exchange.incoming.replica.mapping import Mapping
from exchange.incoming.replica.replica import Replica


@handler("models")
class ModelsHandler(ImportHandler):
    """Built in: upserts and deletes rows as the built-in export handler or Debezium sends them."""

    @classmethod
    def check_parameters(cls, parameters: dict[str, Any]) -> None:
        Mapping(parameters)

    def handle(self, message: Message) -> None:
        """Write one message. Only subclasses use this: the built-in handler's batches go through ReplicaImport."""
        edit = self.replica.edit(self.subscription.pk, message)
        for needs in apply(self.replica.schema, [edit], on_conflict=lambda: None).values():
            text = gettext_noop("The message cannot be written yet. %(cause)s")
            raise ExchangeError(text % {"cause": needs[0].reason})
        self.replica.advance_sequences([edit])

    @cached_property
    def replica(self) -> Replica:
        return Replica(self.subscription, self.parameters, ModelsHandler)
