"""The export: turns queued changes and events into messages that Kafka has acknowledged."""
