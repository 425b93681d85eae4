"""One suspect row of a replica: the evidence about it, and the verdict."""

from dataclasses import dataclass

from django.utils.translation import gettext_noop

from exchange.db.replica_scratch import Last
from exchange.db.scratch import Finding, ObjectName
from exchange.models import IncomingMessage, Verification
from exchange.verify.replica.rows import WHOLE_SET
from exchange.verify.replica.tables import StoredRow

Kind = Verification.Kind

UNRECEIVED = gettext_noop("Its last message is not received yet")
UNPROCESSED = gettext_noop("A message waits in the inbox")
BLOCKED = gettext_noop("A message waits for another row")
DEAD = gettext_noop("Its last message is a dead letter. Requeue, correct or discard it")
UNREADABLE = gettext_noop("The handler cannot read its last message")
UNFIT = gettext_noop("The row cannot be read, or a value does not fit its field")
OVERTAKEN = gettext_noop("A higher ce_sequence was processed than Kafka now holds. Have the source send it again")
OTHER_ROWS = gettext_noop("The record set has other rows")
UNNAMED = gettext_noop("No message names it")
NO_TOPIC = gettext_noop("Its topic does not exist, or may not be read")
UNCERTAIN = gettext_noop("Another topic writes this table too, or a message's row is unknown")


@dataclass(eq=False)
class ReplicaCase:
    name: ObjectName
    #: The row's last message, without its headers and value.
    message: Last | None
    #: The kind of finding and its detail, if no message names the row.
    unnamed: tuple[str, str] = (Kind.UNNAMED, "")
    #: Why a message that was there when the verification began is not applied yet.
    delay: str = ""
    #: Whether a message has arrived since the verification began, and is not known to be applied.
    is_in_flight: bool = False
    #: The message's status in the inbox.
    status: str = ""
    is_overtaken: bool = False
    #: Whether the message has rows. None if it cannot be read.
    has_rows: bool | None = None
    state: StoredRow = StoredRow()  # noqa: RUF009

    @property
    def matches(self) -> bool:
        return self.state == StoredRow(exists=bool(self.has_rows)) and self.has_rows is not None

    def verdict(self) -> Finding | None:
        judged = self._judge_named() if self.message else self._judge_unnamed()
        place = self.message.destination if self.message else self.name.nowhere
        return judged and Finding(place, judged[0], self.name, judged[1])

    def _judge_unnamed(self) -> tuple[str, str] | None:
        if not self.state.exists:
            return None
        return (Kind.WAITING, "") if self.is_in_flight else self.unnamed

    def _judge_named(self) -> tuple[str, str] | None:
        is_dead = self.status == IncomingMessage.Status.DEAD
        is_discarded = self.status == IncomingMessage.Status.DISCARDED
        if (self.matches and not is_dead) or (is_discarded and not self.name.source):
            return None
        reasons = (
            (self.delay, Kind.BEHIND, self.delay),
            (self.is_in_flight, Kind.WAITING, ""),
            (is_dead, Kind.UNCHECKED, DEAD),
            (is_discarded, Kind.DISCARDED, ""),
            (self.has_rows is None, Kind.UNCHECKED, UNREADABLE),
            (self.is_overtaken, Kind.UNCHECKED, OVERTAKEN),
            (not self.has_rows, Kind.ORPHANED, ""),
            (not self.state.exists, Kind.MISSING, ""),
            (not self.state.is_comparable, Kind.UNCHECKED, UNFIT),
            (self.state.differing == WHOLE_SET, Kind.STALE, OTHER_ROWS),
            # Names only: a report is shown to people who may not see message bodies.
            (True, Kind.STALE, ", ".join(self.state.differing)),
        )
        return next((kind, detail) for applies, kind, detail in reasons if applies)
