"""The Python handlers whose speed is measured."""

from typing import Any

from benchmarks.project import catalog
from exchange.handlers import NULL, ExportHandler, handler
from exchange.plugins.changes import Batch, Change


@handler("instances")
class Instances(ExportHandler):
    def message_value(self, change: Change) -> Any:
        return NULL if change.deleted else change.object.as_message()


@handler("prefetching")
class Prefetching(ExportHandler):
    def before_batch(self, batch: Batch) -> None:
        catalog.prefetch([change.object for change in batch.changes if not change.deleted])

    def message_value(self, change: Change) -> Any:
        return NULL if change.deleted else catalog.document(change.object)
