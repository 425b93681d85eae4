from exchange.handlers import NULL, ExportHandler, ImportHandler, handler

from .models import Receipt


@handler("by_name")
class ByName(ExportHandler):
    refused = ""

    def message_key(self, change):
        if change.object.name == self.refused:
            raise ValueError("Not yet")
        return change.object.name


@handler("receipts")
class Receipts(ImportHandler):
    def handle(self, message):
        if message.value is not NULL:
            Receipt.objects.create(name=message.value["name"])
