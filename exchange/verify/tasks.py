"""What django-q2 calls. Queued tasks name this function, so it keeps its name."""

from exchange.models import Verification
from exchange.verify.verifying import destination, perform


def perform_verification(verification_id: int, unnamed: str = "", asked_for: str = "") -> None:
    if record := Verification.objects.filter(pk=verification_id).first():
        # Leave to delete other producers' keys was given for one topic, and the bus may have moved since.
        has_moved = asked_for and record.bus and destination(record.bus) != asked_for
        perform(record, "" if has_moved else unnamed)
