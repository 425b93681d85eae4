"""The middleware names a request's user in its changes, and leaves its transactions alone."""

import json
from contextlib import suppress

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth import login
from django.contrib.auth.models import User
from django.db import IntegrityError, connection, transaction
from django.http import HttpResponse
from django.urls import path

from exchange.api import change_context
from exchange.models import LoggedChange
from tests.sample.models import Tag
from tests.support.buses import sql


def write(request):
    Tag.objects.create(pk=1, name="autocommit")
    assert not connection.in_atomic_block
    with suppress(IntegrityError):
        Tag.objects.create(pk=1, name="refused")
    with transaction.atomic():
        with suppress(KeyError), transaction.atomic():
            Tag.objects.create(pk=2, name="undone")
            raise KeyError
        Tag.objects.filter(pk=1).update(name="atomic")
        with change_context(why="refund"):
            Tag.objects.filter(pk=1).update(name="added")
        with change_context(user="robot"):
            Tag.objects.filter(pk=1).update(name="replaced")
    assert sql(f"/* raw */ update {Tag._meta.db_table} set name = 'raw' returning id") == [(1,)]
    assert not connection.in_atomic_block
    return HttpResponse()


def log_in(request):
    Tag.objects.bulk_create([Tag(name="anonymous"), Tag(name="too")])
    login(request, User.objects.get(), "django.contrib.auth.backends.ModelBackend")
    for tag in Tag.objects.iterator(1):
        tag.delete()
    return HttpResponse()


async def write_async(request):
    await Tag.objects.acreate(name="async")
    return HttpResponse()


urlpatterns = [
    path("write", write),
    path("login", log_in),
    path("async", write_async),
    path("read", lambda request: HttpResponse(Tag.objects.count())),
]


@pytest.fixture
def user(settings, make_log):
    settings.ROOT_URLCONF = __name__
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "exchange.middleware.ChangeContextMiddleware"]
    make_log(Tag, topic="unused")
    return User.objects.create(pk=42, username="ann")


def contexts():
    return {
        json.loads(change.new_row or change.old_row)["name"] + ("" if change.new_row else " deleted"): json.loads(
            change.context or "{}"
        )
        for change in LoggedChange.objects.all()
    }


def test_each_write_names_the_user(client, user, django_assert_num_queries):
    client.force_login(user)
    with django_assert_num_queries(1):
        client.get("/read")
    client.get("/write")
    Tag.objects.update(name="later")

    assert contexts() == {
        "autocommit": {"user": "42"},
        "atomic": {"user": "42"},
        "added": {"user": "42", "why": "refund"},
        "replaced": {"user": "robot"},
        "raw": {"user": "42"},
        "later": {},
    }


def test_a_user_counts_from_the_login(client, user):
    client.get("/login")

    known = {"user": "42"}
    assert contexts() == {"anonymous": {}, "too": {}, "anonymous deleted": known, "too deleted": known}


def test_under_asgi(async_client, user):
    async_client.force_login(user)
    async_to_sync(async_client.get)("/async")

    assert contexts() == {"async": {"user": "42"}}
