"""Only for the first release: its handlers import these names, and its queued tasks may hold a pickled NULL."""

from exchange.plugins.changes import NULL, Batch, Change, Headers, Metadata, Null, RunView, SourceView

__all__ = ["NULL", "Batch", "Change", "Headers", "Metadata", "Null", "RunView", "SourceView"]
