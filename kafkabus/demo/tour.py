"""`demo --once`: changes go to Kafka and come back, a repeat is cancelled, and a search document follows its parts."""

from contextlib import ExitStack
from io import StringIO

from django.core.management import call_command
from django.db import connection

from exchange.incoming.drain import consume
from exchange.kafka.reader import TopicReader
from exchange.models import Cluster, IncomingMessage, OutgoingMessage, Subscription
from kafkabus.demo.models import Order, OrderLine, Partner, Product, Sale, StockRecord
from kafkabus.demo.sample import BUS, SEARCH_BUS, SEARCH_TOPIC, SUBSCRIPTION, TOPICS


def run_tour(cluster: Cluster) -> None:
    with ExitStack() as stack:
        readers = [stack.enter_context(TopicReader(cluster, topic)) for topic in TOPICS]
        for reader in readers:
            reader.skip_to_end()

        print("\n1. The rows that the shop already has")
        print(f"   {len(_export())} objects exported; {len(_read_back(readers))} messages read back.")

        print("\n2. Some changes")
        _change_rows()
        _export()
        print("\n   Exported, and read back from the broker:")
        print("\n".join(_read_back(readers)))

        print("\n3. Product 1 is saved with nothing changed")
        Product.objects.get(pk=1).save()
        for message in _export():
            print(f"   {message}: {message.get_status_display()} ({message.text})")
        print(f"   {len(_read_back(readers))} new messages in the broker.")

    print(f'\n4. The subscription "{SUBSCRIPTION}" reads the order topic, and its handler keeps a table')
    drained = consume(Subscription.named(SUBSCRIPTION))
    print(f"   {drained.received} messages received, {drained.counts[IncomingMessage.Status.PROCESSED]} processed.")
    for sale in Sale.objects.all():
        print(f"   Order {sale.order}: {sale.items} items, total {sale.total}")

    print(f'\n5. The bus "{SEARCH_BUS}" keeps a document for each public product, and a partner is renamed')
    _export(SEARCH_BUS)
    with TopicReader(cluster, SEARCH_TOPIC) as reader:
        reader.skip_to_end()
        Partner.objects.filter(pk=2).update(name="Southern Roasters")
        _export(SEARCH_BUS)
        print("\n".join(_read_back([reader])))


def _change_rows() -> None:
    print("   save():   product 1 gets a new price")
    product = Product.objects.get(pk=1)
    product.price += 1
    product.save()

    print("   raw SQL:  product 1 sells out in one warehouse")
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE {StockRecord._meta.db_table} SET quantity = 0 WHERE id = 2")

    print("   update(): a line of order 1 gets a new quantity")
    OrderLine.objects.filter(pk=1).update(quantity=5)

    print("   delete(): order 3 goes")
    Order.objects.filter(pk=3).delete()


def _export(bus: str = BUS) -> list[OutgoingMessage]:
    """Run the bus, and return what the run added to the journal."""
    journal = OutgoingMessage.objects.filter(bus__name=bus).order_by("pk")
    last = journal.values_list("pk", flat=True).last() or 0
    call_command("exchange_export", bus, stdout=StringIO())
    return list(journal.filter(pk__gt=last))


def _read_back(readers: list[TopicReader]) -> list[str]:
    return [
        f"   {record.topic}, key {_text(record.key)}\n     {_text(record.value)}"
        for reader in readers
        for record in reader.read()
    ]


def _text(data: bytes | None) -> str:
    return "null (a tombstone)" if data is None else data.decode(errors="backslashreplace")
