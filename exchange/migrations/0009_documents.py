from typing import Any

import django.db.models.deletion
from django.db import migrations, models

from exchange.migrations._locking import lock_tables


def hold_back(apps: Any, schema_editor: Any) -> None:
    """Earlier code knows no filter, mask or new name, and would send what they hide or change."""
    buses, backfills = (
        apps.get_model("exchange", name).objects.using(schema_editor.connection.alias) for name in ("Bus", "Backfill")
    )
    sources = apps.get_model("exchange", "Source").objects.using(buses.db).exclude(filter={}, mask={}, rename={})
    buses.filter(pk__in=sources.values("bus")).update(enabled=False)
    backfills.exclude(filter={}).delete()


class Migration(migrations.Migration):
    dependencies = [
        ("exchange", "0008_processing_error"),
    ]

    operations = [
        migrations.CreateModel(
            name="Match",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.TextField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="MatchScan",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("cursor", models.TextField(blank=True, null=True)),
                ("was_unfiltered", models.BooleanField(default=False)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        lock_tables("source", "backfill"),
        migrations.RemoveConstraint(
            model_name="backfill",
            name="exchange_backfill_of_source",
        ),
        migrations.AddField(
            model_name="backfill",
            name="filter",
            field=models.JSONField(blank=True, db_default=models.Value({}, models.JSONField()), default=dict),
        ),
        migrations.AddField(
            model_name="source",
            name="filter",
            field=models.JSONField(
                blank=True,
                db_default=models.Value({}, models.JSONField()),
                default=dict,
                help_text="Only objects that match these lookups are sent.",
                verbose_name="filter",
            ),
        ),
        migrations.AddField(
            model_name="source",
            name="mask",
            field=models.JSONField(
                blank=True,
                db_default=models.Value({}, models.JSONField()),
                default=dict,
                help_text="Fields to send as a hash, as their last four characters, or redacted.",
                verbose_name="mask",
            ),
        ),
        migrations.AddField(
            model_name="source",
            name="rename",
            field=models.JSONField(
                blank=True,
                db_default=models.Value({}, models.JSONField()),
                default=dict,
                help_text="Other names for fields and relations in the message.",
                verbose_name="rename",
            ),
        ),
        migrations.AddField(
            model_name="source",
            name="columns",
            field=models.JSONField(db_default=models.Value({}, models.JSONField()), default=dict, editable=False),
        ),
        migrations.AlterField(
            model_name="source",
            name="children",
            field=models.JSONField(
                blank=True,
                default=list,
                help_text="Relations to embed as lists, such as an order's lines.",
                verbose_name="children",
            ),
        ),
        migrations.AlterField(
            model_name="source",
            name="related",
            field=models.JSONField(
                blank=True,
                default=list,
                help_text="Relations to embed as objects, such as a product's category.",
                verbose_name="related",
            ),
        ),
        migrations.AddField(
            model_name="match",
            name="source",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="exchange.source",
            ),
        ),
        migrations.AddField(
            model_name="matchscan",
            name="source",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="exchange.source",
            ),
        ),
        migrations.AddConstraint(
            model_name="match",
            constraint=models.UniqueConstraint(fields=("source", "key"), name="exchange_match_of_object"),
        ),
        migrations.RunPython(migrations.RunPython.noop, hold_back),
    ]
