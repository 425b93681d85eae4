"""What django-q2 calls. Queued tasks name this function, so it keeps its name."""

from exchange.models import Verification
from exchange.verify.verifying import cluster_and_topic, perform


def perform_verification(verification_id: int, unnamed: str = "", asked_for: str = "") -> None:
    if record := Verification.objects.filter(pk=verification_id).first():
        # Deleting other producers' keys was approved for one topic, and the bus's topic may have changed since.
        has_moved = asked_for and record.bus and cluster_and_topic(record.bus) != asked_for
        perform(record, "" if has_moved else unnamed)
