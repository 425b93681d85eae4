"""Reading a topic through the app's own reader."""

from exchange.kafka.reader import TopicReader


def read_to_end(cluster, topic):
    """Yields the topic's messages, logging in with the cluster's credentials."""
    with TopicReader(cluster, topic) as reader:
        yield from reader.read()
