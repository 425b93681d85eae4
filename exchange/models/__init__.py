from exchange.models.bus import Bus, Source
from exchange.models.cluster import Cluster
from exchange.models.configuration import Handler
from exchange.models.events import Event
from exchange.models.incoming import Attempt, Claim, IncomingMessage, Seek, SubscriptionState, Version
from exchange.models.monitoring import CheckState, Overview, Sample, Tally, Trace
from exchange.models.operations import Heartbeat, Installation, Retention
from exchange.models.outgoing import JournalRow, MessageHash, QueueRow, RetryRow
from exchange.models.outgoing_message import OutgoingMessage
from exchange.models.parcel import Parcel
from exchange.models.registration import Registration
from exchange.models.runs import Address, Backfill, BusState, Doubt, ExportRun
from exchange.models.subscription import Subscription
from exchange.models.verification import Verification

__all__ = [
    "Address",
    "Attempt",
    "Backfill",
    "Bus",
    "BusState",
    "CheckState",
    "Claim",
    "Cluster",
    "Doubt",
    "Event",
    "ExportRun",
    "Handler",
    "Heartbeat",
    "IncomingMessage",
    "Installation",
    "JournalRow",
    "MessageHash",
    "OutgoingMessage",
    "Overview",
    "Parcel",
    "QueueRow",
    "Registration",
    "Retention",
    "RetryRow",
    "Sample",
    "Seek",
    "Source",
    "Subscription",
    "SubscriptionState",
    "Tally",
    "Trace",
    "Verification",
    "Version",
]
