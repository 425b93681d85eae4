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
        migrations.AddField(
            model_name="incomingmessage",
            name="blocked",
            field=models.BooleanField(db_default=False, default=False, editable=False),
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
