from typing import Any

import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models

import exchange.models.outgoing
from exchange.migrations._locking import lock_tables


def hold_back(apps: Any, schema_editor: Any) -> None:
    """Earlier code would send state to the topics of changes."""
    buses = apps.get_model("exchange", "Bus").objects.using(schema_editor.connection.alias)
    buses.filter(sends="changes").update(enabled=False)


class Migration(migrations.Migration):
    dependencies = [
        ("exchange", "0009_documents"),
    ]

    operations = [
        lock_tables("bus", "source", "unconfirmedsend"),
        migrations.AddField(
            model_name="bus",
            name="sends",
            field=models.CharField(
                choices=[
                    ("state", "The latest state of each object"),
                    ("changes", "Every change, with the row before and after"),
                ],
                db_default="state",
                default="state",
                help_text='"Every change" sends each insert, update and delete in Debezium\'s envelope. Such a bus cannot embed other models or cancel repeats.',
                max_length=10,
                verbose_name="sends",
            ),
        ),
        migrations.AddField(
            model_name="source",
            name="watched_fields",
            field=models.JSONField(
                blank=True,
                db_default=models.Value([], models.JSONField()),
                default=list,
                help_text="For a bus that sends changes: an update is sent only if it changes one of these. Empty: every update.",
                verbose_name="watched fields",
            ),
        ),
        migrations.AddField(
            model_name="unconfirmedsend",
            name="of_log",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.CreateModel(
            name="LoggedChange",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=exchange.models.outgoing.queue_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("key", models.TextField(verbose_name="key")),
                (
                    "op",
                    models.CharField(
                        choices=[
                            ("c", "Insert"),
                            ("u", "Update"),
                            ("d", "Delete"),
                            ("t", "Truncate"),
                            ("x", "Removed by a truncate"),
                        ],
                        max_length=1,
                        verbose_name="operation",
                    ),
                ),
                ("old_row", models.TextField(editable=False, null=True)),
                ("new_row", models.TextField(editable=False, null=True)),
                ("layout", models.IntegerField(db_default=0, editable=False)),
                ("context", models.TextField(db_default="", editable=False)),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now(), verbose_name="time"),
                ),
                (
                    "transaction_id",
                    models.BigIntegerField(
                        db_default=exchange.models.outgoing.TransactionId(), editable=False, verbose_name="transaction"
                    ),
                ),
                (
                    "xid",
                    models.BigIntegerField(
                        db_default=exchange.models.outgoing.TransactionId(), editable=False, serialize=False
                    ),
                ),
                ("origin", models.BigIntegerField(db_default=0, editable=False)),
                ("old_version", models.TextField(editable=False, null=True)),
                ("new_version", models.TextField(editable=False, null=True)),
                ("may_be_late", models.BooleanField(db_default=False, editable=False)),
                (
                    "state",
                    models.CharField(
                        blank=True,
                        choices=[("", "Waiting"), ("h", "Set aside"), ("s", "Sent, and kept to be sent again")],
                        db_default="",
                        max_length=1,
                        verbose_name="state",
                    ),
                ),
                ("attempts", models.SmallIntegerField(db_default=0, verbose_name="failed attempts")),
                ("due_at", models.DateTimeField(blank=True, null=True, verbose_name="next attempt")),
                (
                    "source",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="logged_changes",
                        to="exchange.source",
                        verbose_name="source",
                    ),
                ),
            ],
            options={
                "verbose_name": "logged change",
                "verbose_name_plural": "logged changes",
                "db_table": "exchange_change",
                "default_permissions": ("view", "delete"),
                "indexes": [
                    models.Index(fields=["source", "xid"], name="exchange_change_source"),
                    models.Index(
                        condition=models.Q(("state", ""), _negated=True),
                        fields=["source", "state", "due_at"],
                        name="exchange_change_left",
                    ),
                ],
            },
        ),
        migrations.RunPython(migrations.RunPython.noop, hold_back),
    ]
