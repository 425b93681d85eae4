from typing import Any

import django.core.validators
from django.db import migrations, models

import exchange.models.certificates
import exchange.models.cluster
import exchange.models.outgoing
import exchange.models.secrets
from exchange.migrations._locking import lock_tables

TRACED = {"queuerow": "exchange_queue", "loggedchange": "exchange_change"}


def add_trace_context(apps: Any, schema_editor: Any) -> None:
    """By hand, since Django would remake the tables on SQLite, under their views and triggers."""
    for table in TRACED.values():
        schema_editor.execute(f"ALTER TABLE {table} ADD COLUMN trace_context text")
        if schema_editor.connection.vendor == "postgresql":
            default = "current_setting('exchange.trace_context', true)"
            schema_editor.execute(f"ALTER TABLE {table} ALTER trace_context SET DEFAULT {default}")


def drop_trace_context(apps: Any, schema_editor: Any) -> None:
    for table in TRACED.values():
        schema_editor.execute(f"ALTER TABLE {table} DROP COLUMN trace_context")


class Migration(migrations.Migration):
    dependencies = [
        ("exchange", "0010_change_log"),
    ]

    operations = [
        lock_tables("bus", "cluster", "event", "queue", "change", "outgoingmessage", "tally", "sample"),
        migrations.SeparateDatabaseAndState(
            database_operations=[migrations.RunPython(add_trace_context, drop_trace_context)],
            state_operations=[
                migrations.AddField(
                    model_name=name,
                    name="trace_context",
                    field=models.TextField(
                        db_default=exchange.models.outgoing.TraceContext(), editable=False, null=True, serialize=False
                    ),
                )
                for name in TRACED
            ],
        ),
        migrations.AddField(
            model_name="bus",
            name="subject_strategy",
            field=models.CharField(
                choices=[
                    ("topic", "By topic: shop.order-value"),
                    ("record", "By record: kafkabus.shop.Order.Value"),
                    ("topic_record", "By topic and record"),
                ],
                db_default="topic",
                default="topic",
                help_text="How schemas are named in the registry. If one topic has several kinds of message, name them by record.",
                max_length=20,
                verbose_name="schema subjects",
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="registry_password",
            field=exchange.models.secrets.SecretField(
                blank=True, db_default="", default="", verbose_name="registry password"
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="registry_url",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="The address of a registry with Confluent's API. Avro, Protobuf and JSON Schema need one.",
                max_length=1000,
                validators=[exchange.models.cluster.validate_url],
                verbose_name="schema registry",
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="registry_username",
            field=models.CharField(
                blank=True, db_default="", default="", max_length=255, verbose_name="registry user name"
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="aws_region",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="Empty: the region in the brokers' names.",
                max_length=40,
                validators=[
                    django.core.validators.RegexValidator(
                        "\\A[a-z]+(-[a-z0-9]+)+\\Z", "Write a region's code, such as eu-west-1."
                    )
                ],
                verbose_name="AWS region",
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="oauth_client_id",
            field=models.CharField(blank=True, db_default="", default="", max_length=255, verbose_name="client ID"),
        ),
        migrations.AddField(
            model_name="cluster",
            name="oauth_client_secret",
            field=exchange.models.secrets.SecretField(
                blank=True,
                db_default="",
                default="",
                verbose_name="client secret",
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="oauth_extensions",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="If the brokers want them, such as logicalCluster=lkc-abc123,identityPoolId=pool-abc.",
                max_length=1000,
                validators=[exchange.models.cluster.validate_extensions],
                verbose_name="SASL extensions",
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="oauth_scope",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="If the issuer wants one. Put spaces between several.",
                max_length=1000,
                verbose_name="scope",
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="oauth_token_url",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                max_length=1000,
                validators=[exchange.models.cluster.validate_url],
                verbose_name="token URL",
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="token_provider",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="A provider logs in with this server's own identity, so only a superuser may choose one.",
                max_length=100,
                validators=[exchange.models.cluster.validate_provider],
                verbose_name="token provider",
            ),
        ),
        migrations.AlterField(
            model_name="cluster",
            name="sasl_mechanism",
            field=models.CharField(
                blank=True,
                choices=[
                    ("SCRAM-SHA-512", "SCRAM-SHA-512"),
                    ("SCRAM-SHA-256", "SCRAM-SHA-256"),
                    ("PLAIN", "PLAIN"),
                    ("OAUTHBEARER", "OAuth (OAUTHBEARER)"),
                ],
                default="",
                max_length=20,
                verbose_name="mechanism",
            ),
        ),
        migrations.AddField(
            model_name="event",
            name="schemas",
            field=models.TextField(db_default="", default="", editable=False),
        ),
        migrations.AddField("journalrow", "committed_ms", models.BigIntegerField(blank=True, null=True)),
        migrations.AddField("sample", "delays", models.JSONField(null=True)),
        migrations.AddField("tally", "delays", models.JSONField(null=True)),
        # Only help texts change, so there is no SQL.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterField(
                    model_name="bus",
                    name="cloud_events",
                    field=models.BooleanField(
                        default=True,
                        help_text="Consumers use these headers to recognise a message that is delivered twice, or is older than one they have seen.",
                        verbose_name="CloudEvents headers",
                    ),
                ),
                migrations.AlterField(
                    model_name="bus",
                    name="continuous",
                    field=models.BooleanField(
                        default=True,
                        help_text="If exchange_worker is running, it handles changes and messages as they arrive. Off: the flow runs only on its schedule, or when you start it.",
                        verbose_name="continuous",
                    ),
                ),
                migrations.AlterField(
                    model_name="bus",
                    name="failure_streak",
                    field=models.PositiveIntegerField(
                        default=50,
                        help_text="The run stops when this many more objects fail in a row, so that a bad deploy does not set everything aside.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1000000),
                        ],
                        verbose_name="failures in a row",
                    ),
                ),
                migrations.AlterField(
                    model_name="bus",
                    name="helpers",
                    field=models.PositiveSmallIntegerField(
                        default=0,
                        help_text="Up to this many django-q2 workers, on any machine, help to send a large run. Useful with a slow handler.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(256),
                        ],
                        verbose_name="django-q2 workers",
                    ),
                ),
                migrations.AlterField(
                    model_name="bus",
                    name="idle_timeout",
                    field=models.PositiveIntegerField(
                        default=300,
                        help_text="The worker closes its connection to Kafka after this long without a change. 0: never.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(86400),
                        ],
                        verbose_name="disconnect when idle (seconds)",
                    ),
                ),
                migrations.AlterField(
                    model_name="cluster",
                    name="ssl_ca",
                    field=models.TextField(
                        blank=True,
                        default="",
                        help_text="PEM certificates of the authorities that signed the brokers' certificates. Empty: the system's trusted authorities.",
                        validators=[exchange.models.certificates.validate_certificates],
                        verbose_name="CA certificates",
                    ),
                ),
                migrations.AlterField(
                    model_name="retention",
                    name="hash_days",
                    field=models.PositiveSmallIntegerField(
                        default=3,
                        help_text="Counted from when the message was sent. Once its hash is removed, an object's next save is sent even if nothing changed.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(3650),
                        ],
                        verbose_name="hashes (days)",
                    ),
                ),
                migrations.AlterField(
                    model_name="subscription",
                    name="continuous",
                    field=models.BooleanField(
                        default=True,
                        help_text="If exchange_worker is running, it handles changes and messages as they arrive. Off: the flow runs only on its schedule, or when you start it.",
                        verbose_name="continuous",
                    ),
                ),
                migrations.AlterField(
                    model_name="subscription",
                    name="dead_holds_key",
                    field=models.BooleanField(
                        default=False,
                        help_text="Messages that waited behind a failing message keep waiting once it is a dead letter, until someone requeues or discards it.",
                        verbose_name="a dead letter holds its key",
                    ),
                ),
                migrations.AlterField(
                    model_name="subscription",
                    name="muted_buses",
                    field=models.ManyToManyField(
                        blank=True,
                        help_text="These buses do not send the changes that this subscription's handler makes. All other buses do.",
                        related_name="+",
                        to="exchange.bus",
                        verbose_name="buses that must not echo",
                    ),
                ),
            ]
        ),
    ]
