"""Reports each check that starts to fail or recovers, in the log, by a signal and by mail."""

import logging
from collections import defaultdict
from dataclasses import replace

from django.conf import settings
from django.core.mail import send_mail
from django.utils.translation import gettext as _

from exchange.conf import options
from exchange.models import CheckState, Subscription
from exchange.monitoring.check import Check
from exchange.signals import health_changed

logger = logging.getLogger("exchange.health")


def announce(checks: list[Check]) -> None:
    """Report the checks whose stored result has changed since they were last reported."""
    known = {check.key: check for check in checks if check.problem is not None}
    for check in _take_news(known, "signalled"):
        if check.problem:
            logger.warning("%s", _paragraph(check))
        else:
            logger.info("%s", _paragraph(check))
        health_changed.send_robust(sender=Check, check=check)

    by_owner = defaultdict(list)
    for check in _take_news(known, "mailed"):
        by_owner[check.subject.owner if isinstance(check.subject, Subscription) else ""].append(check)
    for owner, news in by_owner.items():
        try:
            _mail(news, owner)
        except Exception:
            logger.exception("An alert was not mailed. It is tried again in a minute")
            for check in news:
                CheckState.objects.filter(key=check.key).update(mailed=not check.problem)


def _take_news(checks: dict[str, Check], flag: str) -> list[Check]:
    """Several processes may get here at once. Only the one whose update changes the flag reports the check."""
    news = []
    for state in CheckState.objects.order_by("key"):
        failing = bool(state.problem)
        if state.key in checks and getattr(state, flag) != failing:
            row = CheckState.objects.filter(key=state.key, **{flag: not failing})
            unchanged = row.exclude(problem="") if failing else row.filter(problem="")
            if unchanged.update(**{flag: failing}):
                news.append(replace(checks[state.key], problem=state.problem))
    return news


def _mail(news: list[Check], owner: str) -> None:
    # Before Django 6 each admin is a pair of name and address.
    admins = [admin if isinstance(admin, str) else admin[1] for admin in settings.ADMINS]
    if not (recipients := list(dict.fromkeys(filter(None, [*admins, owner])))):
        return
    news = sorted(news, key=lambda check: not check.problem)
    subject = _headline(news[0]) + (f" (+{len(news) - 1})" if news[1:] else "")
    if environment := options().ENVIRONMENT:
        subject = f"{environment}: {subject}"
    subject = settings.EMAIL_SUBJECT_PREFIX + " ".join(subject.split())
    send_mail(subject, "\n\n".join(map(_paragraph, news)), settings.SERVER_EMAIL, recipients)


def _headline(check: Check) -> str:
    return (_("Check failed: %(check)s") if check.problem else _("Recovered: %(check)s")) % {"check": check}


def _paragraph(check: Check) -> str:
    return f"{_headline(check)}\n{check.problem}\n{check.remedy}" if check.problem else _headline(check)
