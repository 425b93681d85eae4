"""The inbox can be large and enqueue() writes to it, so its indexes are built without a lock."""

from typing import Any

from django.db import migrations, models
from django.db.models import Q


class ReplaceIndex(migrations.AddIndex):
    """Takes the place of any index of its name, so it can also run again after an interruption."""

    def state_forwards(self, app_label: str, state: Any) -> None:
        state.remove_index(app_label, self.model_name_lower, self.index.name)
        super().state_forwards(app_label, state)

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        connection, model = schema_editor.connection, to_state.apps.get_model(app_label, self.model_name)
        if not self.allow_migrate_model(connection.alias, model):
            return
        options = {"concurrently": True} if connection.vendor == "postgresql" and not connection.in_atomic_block else {}
        schema_editor.execute(f"DROP INDEX {'CONCURRENTLY' if options else ''} IF EXISTS {self.index.name}")
        for index in model._meta.indexes:
            if index.name == self.index.name:
                schema_editor.add_index(model, index, **options)

    database_backwards = database_forwards


def index(name: str, fields: list[str], condition: Q) -> ReplaceIndex:
    return ReplaceIndex("incomingmessage", models.Index(fields=fields, condition=condition, name=name))


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("exchange", "0006_verify_replicas")]

    operations = [
        index("exchange_incoming_waiting", ["subscription", "id"], Q(blocked=False, status__in=("new", "retrying"))),
        index("exchange_incoming_blocked", ["subscription", "due_at"], Q(blocked=True)),
        index(
            "exchange_incoming_failed",
            ["subscription", "lane", "id"],
            Q(blocked=False, status__in=("retrying", "dead")),
        ),
    ]
