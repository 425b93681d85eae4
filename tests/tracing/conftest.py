import pytest
from django.db import connections
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from exchange.capture.trace_context import trace_writes
from tests.incoming.conftest import make_feed, make_queue, make_replica  # noqa: F401


class Traces:
    def __init__(self):
        self.provider, self._exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = self.provider.get_tracer("host").start_as_current_span

    def named(self, start):
        return [span for span in self._exporter.get_finished_spans() if span.name.startswith(start)]

    def name_of(self, context):
        return context and next(span.name for span in self.named("") if span.context.span_id == context.span_id)

    def origins(self, start):
        """The names of each such span's parent and links."""
        return [(self.name_of(s.parent), [self.name_of(link.context) for link in s.links]) for s in self.named(start)]


@pytest.fixture
def traces(monkeypatch, settings, transactional_db):
    made = Traces()
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", made.provider)  # set_tracer_provider() cannot be undone.
    monkeypatch.setattr(connections["default"], "execute_wrappers", [])
    settings.EXCHANGE = {**getattr(settings, "EXCHANGE", {}), "OPENTELEMETRY": True}
    trace_writes(connection=connections["default"])
    return made
