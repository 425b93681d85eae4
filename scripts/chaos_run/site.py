"""The demo shop on the private servers, with two buses that send state and one that sends changes."""

import os
import subprocess
import sys
from pathlib import Path
from typing import IO, Any

import psycopg
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from scripts.servers import Kafka, Postgres

BUS, LOG_BUS = "chaos", "chaos-log"
TOPICS = CUSTOMERS, ORDERS, PLAIN, LOG = "chaos.customer", "chaos.order", "plain.customer", "log.customer"
PARTITIONS = 3
#: The buses' time-out, in seconds.
TIMEOUT = 3
#: The longest that any one step may take, in seconds.
STEP_TIMEOUT = 180

_CHECKOUT = Path(__file__).resolve().parents[2]
_SET_UP = """
from django.core.management import call_command
from exchange.models import Bus, Cluster
from kafkabus.demo.models import Category, Product

call_command("migrate", verbosity=0)
Product.objects.create(pk=1, name="Tea", price=1, category=Category.objects.create(name="Drinks"))
cluster = Cluster.objects.create(name="chaos", bootstrap_servers={address!r})
bus = Bus.objects.create(
    name={bus!r}, cluster=cluster, topic="chaos.*", idempotent=True, threads=3, timeout={timeout}
)
bus.sources.create(model="shop.Customer", order=1, batch_size=50)
bus.sources.create(
    model="shop.Order", order=2, batch_size=50, children=["lines"], fields=["customer.name"],
    filter={{"not": {{"status": "B", "customer__name": "B"}}}},
)
plain = Bus.objects.create(name="plain", cluster=cluster, topic={plain!r}, idempotent=True, timeout={timeout})
plain.sources.create(model="shop.Customer")
log = Bus.objects.create(name={log_bus!r}, cluster=cluster, topic={log!r}, sends="changes", timeout={timeout})
log.sources.create(model="shop.Customer", order=1, batch_size=50)
"""
# A writer gets its audit id while it holds the row's lock, so the ids give the order of each key's changes.
_AUDIT = """
CREATE TABLE audit (id bigserial, key text, transaction bigint, op text, before json, after json);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO audit VALUES (
        DEFAULT, coalesce(NEW.id, OLD.id), txid_current(),
        CASE TG_OP WHEN 'INSERT' THEN 'c' WHEN 'UPDATE' THEN 'u' ELSE 'd' END, to_json(OLD), to_json(NEW)
    );
    RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON shop_customer FOR EACH ROW EXECUTE FUNCTION audit()
"""
# Counts the batches of short runs, to show that the faults met them. Only they have this setting.
_SHORT_BATCHES = """
CREATE TABLE short_batch (of_log boolean);
CREATE FUNCTION note_short_batch() RETURNS trigger LANGUAGE plpgsql
AS 'BEGIN INSERT INTO short_batch VALUES (NEW.of_log); RETURN NULL; END';
CREATE TRIGGER noting AFTER INSERT ON exchange_unconfirmedsend FOR EACH ROW
WHEN (current_setting('exchange.unseen', true) <> '') EXECUTE FUNCTION note_short_batch()
"""


class ChaosError(Exception):
    """The run could not be carried through."""


class Site:
    def __init__(self, postgres: Postgres, kafka: Kafka, log: IO[bytes]) -> None:
        self.postgres = postgres
        self.kafka = kafka
        self.log = log
        self._client: psycopg.Connection[Any] | None = None

    def set_up(self) -> None:
        admin = AdminClient({"bootstrap.servers": self.kafka.bootstrap_servers})
        for creation in admin.create_topics([NewTopic(name, PARTITIONS) for name in TOPICS]).values():
            creation.result(STEP_TIMEOUT)
        code = _SET_UP.format(
            address=self.kafka.bootstrap_servers, bus=BUS, log_bus=LOG_BUS, plain=PLAIN, log=LOG, timeout=TIMEOUT
        )
        if self.manage("shell", "-c", code).wait():
            raise ChaosError("The site could not be set up.")
        with psycopg.connect(self.postgres.url) as client:
            client.execute(_AUDIT)
            client.execute(_SHORT_BATCHES)

    def manage(self, *arguments: str) -> subprocess.Popen[bytes]:
        variables = os.environ | self.postgres.environment | {"DJANGO_SETTINGS_MODULE": "kafkabus.demo.settings"}
        command = [sys.executable, "manage.py", *arguments]
        return subprocess.Popen(command, cwd=_CHECKOUT, env=variables, stdout=self.log, stderr=self.log)

    def number(self, query: str) -> int:
        if self._client is None:
            self._client = psycopg.connect(self.postgres.url, autocommit=True)
        return self._client.execute(query).fetchall()[0][0]

    def disconnect(self) -> None:
        if self._client:
            self._client.close()
            self._client = None
