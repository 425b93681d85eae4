"""The queue and the journal hold many keys in a row, and views show them one by one.

The table that triggers write to meanwhile, exchange_registration, is only read. No table is rewritten.

A view keeps its tables' columns from being altered, so a later migration of those must drop it and make it again.
"""

from typing import Any

import django.db.models.deletion
from django.db import NotSupportedError, migrations, models, transaction
from django.db.models.functions import Now

import exchange.models.outgoing

# One join above the union, so that the planner can merge the two primary keys in order.
QUEUE_ROWS = """
SELECT id, source_id, via, forced, attempts, created_at, {no_time} AS due_at, CAST(NULL AS text) AS key, keys
FROM exchange_queue
UNION ALL
SELECT id, source_id, via, forced, attempts, created_at, due_at, key, '[""]' FROM exchange_registration
"""

VIEWS = {
    "postgresql": [
        f"""
        CREATE VIEW exchange_queue_entry AS
        SELECT CASE WHEN e.n = 1 THEN r.id ELSE (left(r.id::text, 32) || lpad(to_hex(e.n - 1), 4, '0'))::uuid END AS id,
               r.id AS row_id, r.source_id, coalesce(r.key, e.key) AS key, r.via, r.forced, r.attempts, r.due_at,
               r.created_at
        FROM ({QUEUE_ROWS.format(no_time="NULL::timestamptz")}) AS r,
             json_array_elements_text(r.keys::json) WITH ORDINALITY AS e (key, n)
        WHERE e.key IS NOT NULL
        """,
        """
        CREATE VIEW exchange_journal_entry AS
        SELECT CASE WHEN r.size IS NULL THEN r.id ELSE 100000000000000 + r.id * 1000 + e.n - 1 END AS id,
               r.id AS row_id, r.bus_id, r.run_id, r.model, CASE WHEN r.keys IS NULL THEN r.key ELSE e.key END AS key,
               r.status, r.text, r.topic, coalesce(e.partition::integer, r.partition) AS partition,
               coalesce(e."offset"::bigint, r."offset") AS "offset",
               CASE WHEN r.message_ids IS NOT NULL THEN e.message_id::uuid
                    WHEN e.n = 1 THEN r.message_id
                    ELSE (left(r.message_id::text, 33) || lpad(to_hex(e.n - 1), 3, '0'))::uuid END AS message_id,
               r.created_at
        FROM exchange_outgoingmessage AS r,
             ROWS FROM (json_array_elements_text(coalesce(r.keys, '[""]')::json),
                        json_array_elements_text(r.partitions::json),
                        json_array_elements_text(r.offsets::json),
                        json_array_elements_text(r.message_ids::json))
             WITH ORDINALITY AS e (key, partition, "offset", message_id, n)
        WHERE e.key IS NOT NULL
        """,
    ],
    "sqlite": [
        f"""
        CREATE VIEW exchange_queue_entry AS
        SELECT iif(e.key = 0, r.id, substr(r.id, 1, 28) || printf('%04x', e.key)) AS id,
               r.id AS row_id, r.source_id, coalesce(r.key, e.value) AS key, r.via, r.forced, r.attempts, r.due_at,
               r.created_at
        FROM ({QUEUE_ROWS.format(no_time="NULL")}) AS r, json_each(r.keys) AS e
        WHERE e.value IS NOT NULL
        """,
        """
        CREATE VIEW exchange_journal_entry AS
        SELECT iif(r.size IS NULL, r.id, 100000000000000 + r.id * 1000 + e.key) AS id,
               r.id AS row_id, r.bus_id, r.run_id, r.model, iif(r.keys IS NULL, r.key, e.value) AS key,
               r.status, r.text, r.topic, coalesce(json_extract(r.partitions, e.fullkey), r.partition) AS partition,
               coalesce(json_extract(r.offsets, e.fullkey), r."offset") AS "offset",
               CASE WHEN r.message_ids IS NOT NULL THEN replace(json_extract(r.message_ids, e.fullkey), '-', '')
                    WHEN e.key = 0 THEN r.message_id
                    ELSE substr(r.message_id, 1, 29) || printf('%03x', e.key) END AS message_id,
               r.created_at
        FROM exchange_outgoingmessage AS r, json_each(coalesce(r.keys, '[""]')) AS e
        WHERE e.value IS NOT NULL
        """,
    ],
}

UNPACK = [
    """
    INSERT INTO exchange_registration (id, source_id, key, via, forced, attempts, created_at)
    SELECT id, source_id, key, via, forced, attempts, created_at FROM exchange_queue_entry AS entry
    WHERE NOT EXISTS (SELECT 1 FROM exchange_registration AS stored WHERE stored.id = entry.id)
    """,
    """
    INSERT INTO exchange_outgoingmessage (bus_id, run_id, model, key, status, text, topic, partition, "offset",
                                          message_id, created_at)
    SELECT bus_id, run_id, model, CASE WHEN status = 'export_failed' THEN substr(key, 1, 500) ELSE key END, status,
           text, topic, partition, "offset", message_id, created_at
    FROM exchange_journal_entry
    WHERE row_id IN (SELECT id FROM exchange_outgoingmessage WHERE keys IS NOT NULL) ORDER BY id
    """,
    "DELETE FROM exchange_outgoingmessage WHERE keys IS NOT NULL",
]


def set_compression(apps: Any, schema_editor: Any) -> None:
    if schema_editor.connection.vendor != "postgresql":
        return
    # A queue row lives for a moment, and compressing it would slow the writer.
    schema_editor.execute("ALTER TABLE exchange_queue ALTER keys SET STORAGE EXTERNAL")
    columns = ", ".join(
        f"ALTER {name} SET COMPRESSION lz4" for name in ("keys", "partitions", "offsets", "message_ids")
    )
    try:
        with transaction.atomic(schema_editor.connection.alias):
            schema_editor.execute(f"ALTER TABLE exchange_outgoingmessage {columns}")
    except NotSupportedError:
        pass  # The server was built without lz4, and uses its own slower method.


def create_views(apps: Any, schema_editor: Any) -> None:
    for statement in VIEWS.get(schema_editor.connection.vendor, ()):
        schema_editor.execute(statement, None)


def unpack_and_drop_views(apps: Any, schema_editor: Any) -> None:
    if schema_editor.connection.vendor in VIEWS:
        for statement in (*UNPACK, "DROP VIEW exchange_queue_entry", "DROP VIEW exchange_journal_entry"):
            schema_editor.execute(statement, None)


def loose_key(to: str, label: str, **options: Any) -> Any:
    options = {"db_index": False, "related_name": "+", **options}
    return models.ForeignKey(
        to, django.db.models.deletion.DO_NOTHING, db_constraint=False, verbose_name=label, **options
    )


def registration_columns() -> list[tuple[str, Any]]:
    return [
        ("via", models.TextField(blank=True, db_default="", default="", verbose_name="via")),
        ("forced", models.BooleanField(db_default=False, default=False, verbose_name="even if a repeat")),
        ("attempts", models.PositiveSmallIntegerField(db_default=0, default=0, verbose_name="failed attempts")),
        ("created_at", models.DateTimeField(db_default=Now(), verbose_name="registered")),
    ]


class Migration(migrations.Migration):
    dependencies = [("exchange", "0001_initial")]

    operations = [
        # The tables keep their names, and the content types and permissions stay with the old models' names.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Registration", "RetryRow"),
                migrations.AlterModelTable("RetryRow", "exchange_registration"),
                migrations.AlterModelOptions("RetryRow", {"default_permissions": ()}),
                migrations.AlterField("RetryRow", "source", loose_key("exchange.source", "source")),
                migrations.RenameModel("OutgoingMessage", "JournalRow"),
                migrations.AlterModelTable("JournalRow", "exchange_outgoingmessage"),
                migrations.AlterModelOptions("JournalRow", {"default_permissions": ()}),
                migrations.AlterField("JournalRow", "bus", loose_key("exchange.bus", "bus")),
                migrations.AlterField("JournalRow", "run", loose_key("exchange.exportrun", "run", db_index=True)),
            ]
        ),
        migrations.CreateModel(
            name="QueueRow",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=exchange.models.outgoing.queue_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("source", loose_key("exchange.source", "source")),
                (
                    "xid",
                    models.BigIntegerField(
                        db_default=exchange.models.outgoing.TransactionId(), editable=False, serialize=False
                    ),
                ),
                ("size", models.IntegerField()),
                *registration_columns(),
                ("keys", models.TextField()),
            ],
            options={
                "db_table": "exchange_queue",
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        fields=["source", "xid", "id"],
                        condition=models.Q(source__isnull=False),
                        name="exchange_queue_source",
                    )
                ],
            },
        ),
        migrations.AddField("JournalRow", "size", models.IntegerField(blank=True, null=True)),
        migrations.AddField("JournalRow", "keys", models.TextField(blank=True, null=True)),
        migrations.AddField("JournalRow", "partitions", models.TextField(blank=True, null=True)),
        migrations.AddField("JournalRow", "offsets", models.TextField(blank=True, null=True)),
        migrations.AddField("JournalRow", "message_ids", models.TextField(blank=True, null=True)),
        migrations.AddIndex("JournalRow", models.Index(fields=["model"], name="exchange_outgoing_model")),
        migrations.RunPython(set_compression, migrations.RunPython.noop),
        migrations.RunPython(create_views, unpack_and_drop_views),
        migrations.CreateModel(
            name="Registration",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=exchange.models.outgoing.registration_id,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
            ],
            options={
                "verbose_name": "registration",
                "verbose_name_plural": "registrations",
                "db_table": "exchange_queue_entry",
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="OutgoingMessage",
            fields=[
                ("id", models.BigIntegerField(editable=False, primary_key=True, serialize=False, verbose_name="ID"))
            ],
            options={
                "verbose_name": "outgoing message",
                "verbose_name_plural": "outgoing messages",
                "db_table": "exchange_journal_entry",
                "managed": False,
            },
        ),
    ]
