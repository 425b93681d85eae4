from itertools import islice
from typing import Any

import django.db.models.deletion
from django.db import migrations, models

from exchange.migrations._locking import lock_tables


def keep_decisions(apps: Any, schema_editor: Any) -> None:
    """Those that the inbox still has. Of a message's copies, a correction counts first, and then the latest."""
    inbox = apps.get_model("exchange", "IncomingMessage").objects.using(schema_editor.connection.alias)
    kept = apps.get_model("exchange", "KeptDecision")
    place = ("subscription_id", "topic", "partition", "offset", "fingerprint")
    processed = inbox.filter(status="processed", **{name: models.OuterRef(name) for name in place})
    received = inbox.filter(fingerprint__isnull=False).order_by("-pk")
    for decided in (
        received.filter(corrected_value__isnull=False),
        received.filter(~models.Exists(processed), status="discarded"),
    ):
        rows = decided.values(*place, "identity", "corrected_value", "status", "text").iterator(500)
        while some := list(islice(rows, 500)):
            for row in some:
                row["discarded"], text = row.pop("status") == "discarded", row.pop("text")
                row["by"] = text[:254] if row["discarded"] else ""
            kept.objects.using(inbox.db).bulk_create([kept(**row) for row in some], ignore_conflicts=True)


class Migration(migrations.Migration):
    dependencies = [
        ("exchange", "0004_blocked_messages"),
    ]

    operations = [
        migrations.CreateModel(
            name="KeptDecision",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("topic", models.CharField(max_length=249)),
                ("partition", models.IntegerField()),
                ("offset", models.BigIntegerField()),
                ("fingerprint", models.BigIntegerField()),
                ("identity", models.UUIDField(null=True)),
                ("corrected_key", models.BinaryField(null=True)),
                ("corrected_value", models.BinaryField(null=True)),
                ("discarded", models.BooleanField()),
                ("by", models.CharField(blank=True, max_length=254)),
                (
                    "subscription",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="exchange.subscription",
                        verbose_name="subscription",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["identity"], name="exchange_decision_identity")],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("subscription", "topic", "partition", "offset", "fingerprint"),
                        name="exchange_decision_position",
                    )
                ],
            },
        ),
        # It reads the whole inbox, so it comes before that is locked.
        migrations.RunPython(keep_decisions, migrations.RunPython.noop),
        lock_tables("incomingmessage", "subscriptionstate"),
        migrations.AddField(
            model_name="incomingmessage",
            name="corrected_key",
            field=models.BinaryField(null=True),
        ),
        migrations.AddField(
            model_name="incomingmessage",
            name="overtaken",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.AddField(
            model_name="incomingmessage",
            name="requeued",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.AddField(
            model_name="subscriptionstate",
            name="is_full",
            field=models.BooleanField(db_default=False, default=False),
        ),
    ]
