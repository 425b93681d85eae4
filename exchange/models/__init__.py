"""The app's models, gathered from their modules."""

from exchange.models.bus import Bus, Source
from exchange.models.change_log import LoggedChange
from exchange.models.cluster import Cluster
from exchange.models.configuration import Handler
from exchange.models.dependency import Dependency
from exchange.models.events import Event
from exchange.models.incoming import Attempt, Claim, IncomingMessage, KeptDecision, Seek, SubscriptionState, Version
from exchange.models.leases import LeaseRow
from exchange.models.matches import Match, MatchScan
from exchange.models.monitoring import CheckState, Overview, Sample, Tally, Trace
from exchange.models.operations import Heartbeat, Installation, Retention
from exchange.models.outgoing import JournalRow, MessageHash, QueueRow, RetryRow
from exchange.models.outgoing_message import OutgoingMessage
from exchange.models.registration import Registration
from exchange.models.runs import Backfill, BusState, ExportRun, SentKey, SharedBatch, UnconfirmedSend
from exchange.models.subscription import Subscription
from exchange.models.verification import Verification

__all__ = [
    "Attempt",
    "Backfill",
    "Bus",
    "BusState",
    "CheckState",
    "Claim",
    "Cluster",
    "Dependency",
    "Event",
    "ExportRun",
    "Handler",
    "Heartbeat",
    "IncomingMessage",
    "Installation",
    "JournalRow",
    "KeptDecision",
    "LeaseRow",
    "LoggedChange",
    "Match",
    "MatchScan",
    "MessageHash",
    "OutgoingMessage",
    "Overview",
    "QueueRow",
    "Registration",
    "Retention",
    "RetryRow",
    "Sample",
    "Seek",
    "SentKey",
    "SharedBatch",
    "Source",
    "Subscription",
    "SubscriptionState",
    "Tally",
    "Trace",
    "UnconfirmedSend",
    "Verification",
    "Version",
]
