"""Everything that the database knows of one key or message id."""

from dataclasses import dataclass, field
from typing import Any

from django.db.models import Model, Q, QuerySet
from django.db.models.functions import Left

from exchange.models import (
    Attempt,
    Event,
    ExportRun,
    IncomingMessage,
    LoggedChange,
    OutgoingMessage,
    Registration,
    Source,
)
from exchange.monitoring import lookup
from exchange.monitoring.indirect import indirect_changes

#: A trace shows at most this many rows of each kind, the newest.
LIMIT = 50
_BODIES = ("raw_key", "raw_value", "raw_headers", "corrected_key", "corrected_value", "text")


@dataclass
class Findings:
    term: str
    #: Keys are unique only within a model, so a search can be narrowed to one, or to "event:<type>".
    model: str = ""
    rows: list[Model] = field(default_factory=list)
    #: Whether older rows were left out.
    is_cut: bool = False

    def search(self) -> None:
        """Follows message ids from the journal to the inbox and back, since a handler may change the key."""
        journal = OutgoingMessage.objects.filter(model=self.model) if self.model else OutgoingMessage.objects.all()
        journal = journal.prefetch_related("bus")
        inbox = IncomingMessage.objects.defer(*_BODIES).annotate(text_start=Left("text", 400))
        inbox = inbox.prefetch_related("subscription")

        sent = self._take(lookup.find_outgoing(journal, self.term, LIMIT + 1))
        received = [] if self.model else self._take(lookup.find_incoming(inbox, self.term))
        ids = {uuid for message in received for uuid in lookup.uuids(message.message_id)}
        ids -= {message.message_id for message in sent if message.status == OutgoingMessage.Status.EXPORTED}
        topics = {message.topic for message in received}
        sent += self._take(lookup.find_outgoing_ids(journal, ids, topics), known=sent)
        texts = [str(message.message_id) for message in sent if message.message_id]
        received += self._take(inbox.filter(message_id__in=texts), known=received)

        self._take(ExportRun.objects.filter(pk__in={m.run_id for m in sent}).defer("log").prefetch_related("bus"))
        messages = {message.pk: message for message in received}
        for attempt in self._take(Attempt.objects.filter(message__in=messages)):
            attempt.message = messages[attempt.message_id]
        self._search_queues()

    def _search_queues(self) -> None:
        # The key of an embedded row's registration is not the object's.
        changes = Registration.objects.filter(via__in=(Registration.EXACT, Registration.UNPARSED))
        events = Event.objects.defer("value", "headers")
        logged = LoggedChange.objects.defer("old_row", "new_row").prefetch_related("source__bus")
        sources = Source.objects.all()
        if self.model:
            sources = sources.filter(model=self.model)
            logged, changes = logged.filter(source__in=sources), changes.filter(source__in=sources)
            kind, _, event_type = self.model.partition(":")
            events = events.filter(Q(type=event_type) if kind == "event" else Q(pk__in=[]))
        self._take(lookup.find_registrations(changes, self.term, LIMIT + 1).prefetch_related("source__bus"))
        self._search_indirect(sources)
        self._take(lookup.find_logged(logged, self.term))
        self._take(lookup.find_events(events, self.term).prefetch_related("bus"))

    def _search_indirect(self, sources: QuerySet[Source]) -> None:
        for changes in indirect_changes(sources, lookup.spellings(self.term)):
            self._take(changes.prefetch_related("source__bus"), known=self._registrations)

    @property
    def _registrations(self) -> list[Model]:
        return [row for row in self.rows if isinstance(row, Registration)]

    def _take(self, rows: QuerySet[Any], known: list[Any] | None = None) -> list[Any]:
        found = list(rows.exclude(pk__in=[row.pk for row in known or ()]).order_by("-pk")[: LIMIT + 1])
        self.is_cut |= len(found) > LIMIT
        self.rows += reversed(found[:LIMIT])
        return found[:LIMIT]
