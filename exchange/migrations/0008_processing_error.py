from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("exchange", "0007_inbox_indexes"),
    ]

    operations = [
        migrations.AddField(
            model_name="subscriptionstate",
            name="processing_error",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
    ]
