"""What a failed attempt leads to: a retry, or a dead letter."""

import logging

from django.db.models.functions import Now

from exchange.models import Attempt, IncomingMessage, Subscription

Status = IncomingMessage.Status


def logger_of(subscription: Subscription) -> logging.Logger:
    return logging.getLogger(f"exchange.subscription.{subscription.name}")


def record_failure(subscription: Subscription, pk: int, attempts: int, cause: str, *, final: bool = False) -> Status:
    """Schedule a retry or make a dead letter, and return the new status. `attempts` excludes this attempt."""
    attempts += 1
    if final or attempts >= subscription.max_attempts:
        status, times = Status.DEAD, {"due_at": None, "finished_at": Now()}
    else:
        status, times = Status.RETRYING, {"due_at": Now() + subscription.backoff(attempts)}  # type: ignore[dict-item]
    IncomingMessage.objects.filter(pk=pk).update(status=status, text=cause, attempts=attempts, blocked=False, **times)
    Attempt.objects.create(message_id=pk, status=status, text=cause)
    level = logging.ERROR if status == Status.DEAD else logging.WARNING
    logger_of(subscription).log(level, "Message %s, attempt %s, is now %s: %s", pk, attempts, status.value, cause)
    return status
