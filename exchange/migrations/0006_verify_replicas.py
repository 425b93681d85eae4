import django.db.models.deletion
from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def forget_replicas(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    apps.get_model("exchange", "Verification").objects.using(schema_editor.connection.alias).filter(bus=None).delete()


class Migration(migrations.Migration):
    dependencies = [
        ("exchange", "0005_kept_decisions"),
    ]

    operations = [
        migrations.AddField(
            model_name="verification",
            name="subscription",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="verifications",
                to="exchange.subscription",
                verbose_name="subscription",
            ),
        ),
        migrations.AlterField(
            model_name="verification",
            name="bus",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="verifications",
                to="exchange.bus",
                verbose_name="bus",
            ),
        ),
        migrations.RunPython(migrations.RunPython.noop, forget_replicas),
    ]
