"""Only for handlers that were written for the first release, and import these classes to annotate their hooks."""

from exchange.plugins.changes import NULL, Batch, Change, Metadata, RunView, SourceView

__all__ = ["NULL", "Batch", "Change", "Metadata", "RunView", "SourceView"]
