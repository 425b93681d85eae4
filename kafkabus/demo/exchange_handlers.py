"""The demo's import handler."""

from decimal import Decimal

from exchange.handlers import NULL, ImportHandler, Message, handler
from kafkabus.demo.models import Sale


@handler("sales")
class Sales(ImportHandler):
    """Keeps one row of the sales table for each order in the topic."""

    def handle(self, message: Message) -> None:
        if message.value is NULL:
            Sale.objects.filter(order=message.key).delete()
            return
        lines = message.value["lines"]
        Sale(
            order=message.key,
            status=message.value["status"],
            items=sum(line["quantity"] for line in lines),
            total=sum(line["quantity"] * Decimal(line["price"]) for line in lines),
        ).save()
