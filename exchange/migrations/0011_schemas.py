from django.db import migrations, models

import exchange.secrets
from exchange.migrations._locking import lock_tables


class Migration(migrations.Migration):
    dependencies = [
        ("exchange", "0010_change_log"),
    ]

    operations = [
        lock_tables("bus", "cluster", "event"),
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
                help_text="Where a topic has several kinds of message, name the registry's subjects by record.",
                max_length=20,
                verbose_name="schema subjects",
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="registry_password",
            field=exchange.secrets.SecretField(blank=True, db_default="", default="", verbose_name="registry password"),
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
            model_name="event",
            name="schemas",
            field=models.TextField(db_default="", default="", editable=False),
        ),
    ]
