from functools import cached_property
from typing import Any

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
        """Only a subclass calls this. The inbox itself takes whole batches, and lets a message wait for a row."""
        edit = self.replica.edit(self.subscription.pk, message)
        for needs in apply(self.replica.schema, [edit], on_conflict=lambda: None).values():
            raise ExchangeError(f"It needs {needs[0].reason}.")
        self.replica.advance_sequences([edit])

    @cached_property
    def replica(self) -> Replica:
        return Replica(self.subscription, self.parameters, ModelsHandler)
