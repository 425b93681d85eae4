"""A page of its own below a model's list or one of its objects."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.helpers import AdminForm
from django.http import HttpRequest
from django.template.response import TemplateResponse


def subpage(
    screen: admin.ModelAdmin, request: HttpRequest, template: str, title: Any, **context: Any
) -> TemplateResponse:
    """The template extends admin/exchange/subpage.html, which shows `original` and `form` where given."""
    request.current_app = screen.admin_site.name
    shared = {**screen.admin_site.each_context(request), "opts": screen.opts, "title": title}
    if (form := context.get("form")) is not None:
        shared["adminform"] = AdminForm(form, [(None, {"fields": list(form.fields)})], {})
    return TemplateResponse(request, f"admin/exchange/{template}", shared | context)
