"""Tells buses that send changes which user a request wrote for."""

import re
from collections.abc import Callable
from typing import Any

from django.db import connection
from django.http import HttpRequest, HttpResponseBase

from exchange.capture import context

__all__ = ["ChangeContextMiddleware"]

# No bus can watch sessions, and loading the user may itself write one.
_OF_SESSION = re.compile(r'(?:INSERT INTO|UPDATE|DELETE FROM) "django_session"')


class ChangeContextMiddleware:
    """Gives the writes of an authenticated request the context `{"user": "<pk>"}`. `change_context()` wins over it.

    It is synchronous on purpose: under ASGI, that puts it in the thread whose connection the view's queries use.
    """

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        with connection.execute_wrapper(_Attribution(request)):
            return self.get_response(request)


class _Attribution:
    def __init__(self, request: HttpRequest) -> None:
        self._request = request
        self._is_busy = False

    def __call__(self, execute: Callable[..., Any], sql: Any, *arguments: Any) -> Any:
        if self._is_busy or not context.is_write(sql) or _OF_SESSION.match(sql):
            return execute(sql, *arguments)
        self._is_busy = True
        try:
            # Read for each write, since login() and Django REST framework set it late.
            user = getattr(self._request, "user", None)
            if user is None or not user.is_authenticated:
                return execute(sql, *arguments)
            with context.for_statement({"user": str(user.pk)}):
                return execute(sql, *arguments)
        finally:
            self._is_busy = False
