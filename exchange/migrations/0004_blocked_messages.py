import django.db.models.deletion
from django.db import migrations, models

from exchange.migrations._locking import lock_tables


class Migration(migrations.Migration):
    dependencies = [
        ("exchange", "0003_leases"),
    ]

    operations = [
        lock_tables("incomingmessage"),
        migrations.CreateModel(
            name="Dependency",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("resource", models.BigIntegerField()),
                ("is_awaited", models.BooleanField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.RemoveIndex(
            model_name="incomingmessage",
            name="exchange_incoming_waiting",
        ),
        migrations.RemoveIndex(
            model_name="incomingmessage",
            name="exchange_incoming_failed",
        ),
        migrations.AddField(
            model_name="incomingmessage",
            name="blocked",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.AddIndex(
            model_name="incomingmessage",
            index=models.Index(
                condition=models.Q(("blocked", False), ("status__in", ("new", "retrying"))),
                fields=["subscription", "id"],
                name="exchange_incoming_waiting",
            ),
        ),
        migrations.AddIndex(
            model_name="incomingmessage",
            index=models.Index(
                condition=models.Q(("blocked", True)),
                fields=["subscription", "due_at"],
                name="exchange_incoming_blocked",
            ),
        ),
        migrations.AddIndex(
            model_name="incomingmessage",
            index=models.Index(
                condition=models.Q(("blocked", False), ("status__in", ("retrying", "dead"))),
                fields=["subscription", "lane", "id"],
                name="exchange_incoming_failed",
            ),
        ),
        migrations.AddField(
            model_name="dependency",
            name="message",
            field=models.ForeignKey(
                db_constraint=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="exchange.incomingmessage",
                verbose_name="message",
            ),
        ),
        migrations.AddIndex(
            model_name="dependency",
            index=models.Index(fields=["resource", "is_awaited"], name="exchange_dependency_resource"),
        ),
    ]
