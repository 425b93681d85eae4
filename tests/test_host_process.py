"""The app leaves the host's routers and garbage collector as they are."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from django.apps import apps
from django.core.management import call_command
from django.db import router

from exchange.db import routing
from exchange.models import Bus, Source
from tests.sample.models import Category
from tests.support.database import database_url


class Replicas:
    def db_for_read(self, model, **hints):
        return "replica"


def test_a_router_is_there_only_for_the_block_and_its_thread(settings):
    assert router.routers == []
    settings.DATABASE_ROUTERS = hosts = [Replicas()]
    with routing.primary_only(), ThreadPoolExecutor(1) as pool:
        with routing.primary_only():
            pass
        assert Category.objects.all().db == "default"
        assert pool.submit(lambda: Category.objects.all().db).result() == "replica"
    assert router.routers == hosts


def test_our_own_tables_are_never_read_from_a_replica(make_bus, settings):
    make_bus(Category)
    settings.DATABASE_ROUTERS = [Replicas()]
    for model in apps.get_app_config("exchange").get_models():
        assert model.objects.all().db == model._base_manager.all().db == "default"
    bus = Bus.objects.prefetch_related("sources").get()
    bus.refresh_from_db()
    assert Source.objects.get().bus.sources.get().bus.cluster == bus.cluster
    bus.sources.get().save()
    bus.delete()
    assert not Source.objects.exists()


def test_only_the_command_line_tunes_the_collector(transactional_db, spawn):
    before = gc.get_threshold(), gc.get_freeze_count()
    call_command("exchange_cleanup")
    assert (gc.get_threshold(), gc.get_freeze_count()) == before

    script = (
        "import gc; from django.core.management import execute_from_command_line as run;"
        "run(['', 'exchange_cleanup']); print(gc.get_threshold()[0])"
    )
    env = {"DJANGO_SETTINGS_MODULE": "tests.settings", "DATABASE_URL": database_url()}
    output, _ = spawn(sys.executable, "-c", script, env=env, stdout=subprocess.PIPE).communicate(timeout=60)
    assert int(output.split()[-1]) > before[0][0]
