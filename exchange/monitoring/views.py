"""The health and metrics URLs. Both are closed until EXCHANGE["MONITORING_TOKEN"] is set."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.db import Error, transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from exchange.conf import options
from exchange.monitoring.metrics import Metrics
from exchange.monitoring.status import Status

logger = logging.getLogger("exchange.health")


def _unavailable(answer: dict[str, Any]) -> HttpResponse:
    """A 503 that Django does not log. It would mail an error report for each poll, while an alert is sent once."""
    response = JsonResponse(answer, status=503)
    response._has_been_logged = True  # type: ignore[attr-defined]
    return response


def _endpoint(answer: Callable[[], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    @wraps(answer)
    def view(request: HttpRequest) -> HttpResponse:
        if not (token := options().MONITORING_TOKEN):
            return JsonResponse({"error": 'This is closed until EXCHANGE["MONITORING_TOKEN"] is set.'}, status=403)
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not constant_time_compare(given.strip(), token):
            refusal = {"error": "Send the monitoring token in the header Authorization: Bearer <token>."}
            return JsonResponse(refusal, status=401, headers={"WWW-Authenticate": "Bearer"})
        try:
            return answer()
        except Error:
            logger.exception("The database failed")
            return _unavailable({"healthy": False, "error": "The database failed. See the log."})

    return transaction.non_atomic_requests(login_not_required(never_cache(require_safe(view))))


@_endpoint
def health() -> HttpResponse:
    status = Status()
    return _unavailable(status.as_json()) if status.failing else JsonResponse(status.as_json())


@_endpoint
def metrics() -> HttpResponse:
    return HttpResponse(generate_latest(Metrics()), content_type=CONTENT_TYPE_LATEST)
