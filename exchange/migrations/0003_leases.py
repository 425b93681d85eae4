"""Leases take the place of a lock for each flow.

A first release's worker knows nothing of them. It needs exchange_doubt before it sends and the column `seat` before it
processes, so renaming those stops it from working beside a new one.
"""

from typing import Any

import django.core.validators
import django.db.models.deletion
from django.db import migrations, models
from django.db.models.functions import Coalesce, Now

from exchange.migrations._locking import lock_tables
from exchange.models.outgoing import TransactionId


def identifier() -> Any:
    return models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")


def loose_key(to: str, label: str, related_name: str = "+") -> Any:
    return models.ForeignKey(
        to,
        django.db.models.deletion.DO_NOTHING,
        db_constraint=False,
        db_index=False,
        related_name=related_name,
        verbose_name=label,
    )


def time_limit() -> Any:
    return models.PositiveIntegerField(
        db_default=50,
        default=50,
        help_text="A call of the handler that takes longer counts as hung. Its batch is given up and tried again.",
        validators=[django.core.validators.MinValueValidator(1), django.core.validators.MaxValueValidator(86400)],
        verbose_name="handler's time limit (seconds)",
    )


def allow_slow_handlers(apps: Any, schema_editor: Any) -> None:
    """These flows had no limit, and may rely on that."""
    for name in ("Bus", "Subscription"):
        apps.get_model("exchange", name).objects.using(schema_editor.connection.alias).update(time_limit=900)
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute("SET CONSTRAINTS ALL IMMEDIATE")


def store_keys_plainly(apps: Any, schema_editor: Any) -> None:
    """An unconfirmed send lives for a moment, so compressing it only costs time."""
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute("ALTER TABLE exchange_unconfirmedsend ALTER keys SET STORAGE EXTERNAL")


def set_deadlines(apps: Any, schema_editor: Any) -> None:
    sends = apps.get_model("exchange", "UnconfirmedSend").objects.using(schema_editor.connection.alias)
    sends.filter(deadline=None).update(deadline=Now())


class Migration(migrations.Migration):
    dependencies = [("exchange", "0002_queue")]

    operations = [
        lock_tables("bus", "subscription", "busstate", "doubt", "claim", "parcel", "event"),
        migrations.RenameModel("Doubt", "UnconfirmedSend"),
        migrations.AlterField("UnconfirmedSend", "run", loose_key("exchange.exportrun", "run", "unconfirmed_sends")),
        migrations.AlterField("UnconfirmedSend", "deadline", models.DateTimeField(null=True)),
        migrations.RunPython(store_keys_plainly, set_deadlines),
        migrations.AddIndex(
            "UnconfirmedSend",
            models.Index(
                condition=models.Q(deadline__isnull=False), fields=["source"], name="exchange_unconfirmed_left"
            ),
        ),
        migrations.RenameField("Claim", "seat", "slot"),
        # A parcel only repeated what the registrations say.
        migrations.DeleteModel("Parcel"),
        migrations.CreateModel(
            name="SharedBatch",
            fields=[
                ("id", identifier()),
                ("bus", loose_key("exchange.bus", "bus")),
                ("sequence", models.BigIntegerField()),
                ("source_id", models.BigIntegerField()),
                ("batch", models.TextField()),
                ("taken_by", models.BigIntegerField(null=True)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="LeaseRow",
            fields=[
                ("id", identifier()),
                (
                    "role",
                    models.CharField(
                        choices=[("export", "Export"), ("helper", "Helper"), ("processing", "Processing")],
                        max_length=10,
                    ),
                ),
                ("flow_id", models.BigIntegerField()),
                ("slot", models.PositiveSmallIntegerField()),
                ("holder", models.BigIntegerField()),
                ("expires_at", models.DateTimeField()),
                ("wanted", models.BooleanField(db_default=False)),
                ("cancelled_by", models.CharField(max_length=254, null=True)),
            ],
            options={
                "db_table": "exchange_lease",
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("role", "flow_id", "slot"), name="exchange_lease_of_slot")
                ],
            },
        ),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Address", "SentKey"),
                migrations.AlterModelTable("SentKey", "exchange_address"),
                migrations.RemoveConstraint("SentKey", "exchange_address_of_object"),
                migrations.RenameField("SentKey", "place", "destination"),
                migrations.AlterField("SentKey", "destination", models.UUIDField(db_column="place", db_index=True)),
                migrations.AddConstraint(
                    "SentKey",
                    models.UniqueConstraint(fields=("source", "key", "destination"), name="exchange_address_of_object"),
                ),
            ]
        ),
        migrations.AddField("BusState", "position", models.TextField(null=True)),
        migrations.AddField("Bus", "time_limit", time_limit()),
        migrations.AddField("Subscription", "time_limit", time_limit()),
        migrations.AddField(
            "Event", "xid", models.BigIntegerField(db_default=TransactionId(), editable=False, serialize=False)
        ),
        migrations.AddIndex(
            "Event",
            models.Index(Coalesce("bus", 0, output_field=models.BigIntegerField()), "xid", name="exchange_event_since"),
        ),
        migrations.RemoveIndex("Event", "exchange_event_of_bus"),
        migrations.AddIndex(
            "Event",
            models.Index(fields=["bus", "id"], condition=models.Q(bus__isnull=False), name="exchange_event_of_bus"),
        ),
        migrations.RunPython(allow_slow_handlers, migrations.RunPython.noop),
    ]
