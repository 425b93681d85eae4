"""What a source with a filter remembers."""

from django.db import models

from exchange.models.fields import loose_key


class Match(models.Model):
    """An object that has matched the filter, and has had no tombstone since. Only such objects get tombstones."""

    source = loose_key("exchange.Source", None)
    key = models.TextField()

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=("source", "key"), name="exchange_match_of_object"),)

    def __str__(self) -> str:
        return self.key


class MatchScan(models.Model):
    """How far the search for a new filter's existing matches has come."""

    source = loose_key("exchange.Source", None)
    #: The primary key of the last row read; null before the first.
    cursor = models.TextField(null=True, blank=True)  # noqa: DJ001
    #: Whether the source had no filter before, so that any object may be in the topic.
    was_unfiltered = models.BooleanField(default=False)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.pk)
