"""Removes links that would lead the user to a 403. There are too many links to check each in its template."""

import re
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from django.apps import apps
from django.contrib.admin import AdminSite
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.urls import Resolver404, URLPattern, get_script_prefix, resolve

# Users' text is escaped, so only a link of the page's own can match.
_LINK = re.compile(r'<a\b[^>]*\bhref="(?P<path>/[^"?#]*)[^>]*>(?P<text>.*?)</a>', re.DOTALL)


def hiding_forbidden_links(site: AdminSite, patterns: list[Any]) -> list[Any]:
    for pattern in patterns:
        if isinstance(pattern, URLPattern):
            pattern.callback = _hiding(site, pattern.callback)
        else:
            hiding_forbidden_links(site, pattern.url_patterns)
    return patterns


def _hiding(site: AdminSite, view: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(view)
    def answer(request: Any, *args: Any, **kwargs: Any) -> Any:
        def hide(page: Any) -> None:
            page.content = _without_forbidden(site, request, page.content.decode(page.charset))

        response = view(request, *args, **kwargs)
        if isinstance(response, TemplateResponse) and not request.user.is_superuser:
            response.add_post_render_callback(hide)
        return response

    return answer


def _without_forbidden(site: AdminSite, request: HttpRequest, page: str) -> str:
    @cache
    def may_open(path: str) -> bool:
        try:
            name = resolve("/" + path.removeprefix(get_script_prefix())).url_name or ""
            app, model, *view = name.split("_")
            screen: Any = site.get_model_admin(apps.get_model(app, model))
        except (Resolver404, LookupError, ValueError):
            return True
        if view == ["add"]:
            return bool(screen.has_add_permission(request))
        # Other pages need permissions of their own, which the templates check before they link there.
        return view not in ([], ["changelist"], ["change"], ["topics"]) or bool(screen.has_view_permission(request))

    def replacement(link: re.Match[str]) -> str:
        if "/exchange/" not in link["path"] or may_open(link["path"]):
            return link[0]
        return "" if "exchange-button" in link[0] else link["text"]

    return _LINK.sub(replacement, page)
