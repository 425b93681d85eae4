"""What django-q2 calls. Queued tasks name this function, so it keeps its name."""

from exchange.models import Verification
from exchange.verify.verifying import perform


def perform_verification(verification_id: int, unnamed: str = "") -> None:
    if record := Verification.objects.filter(pk=verification_id).first():
        perform(record, unnamed)
