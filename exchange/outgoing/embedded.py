"""Loads a batch's embedded rows lazily, with one statement for each relation."""

from collections.abc import Sequence
from typing import Any

from django.db.models import Model

from exchange.db.objects import ObjectReader
from exchange.db.reading import is_about_values
from exchange.mapping.embeds import Embed
from exchange.mapping.rows import EMBEDDED


class EmbeddedRows:
    def __init__(self, reader: ObjectReader, keys: list[str]) -> None:
        self._reader, self._keys = reader, keys
        #: Each embed's rows by their owner's tag (its link value as text). None if reading them for the whole batch
        #: failed, in which case each object reads its own.
        self._found: dict[Embed, dict[Any, list[Any]] | None] = {}

    def attach(self, row: Model, key: str, embeds: Sequence[Embed], tags: Sequence[Any]) -> None:
        setattr(row, EMBEDDED, _RowsOfInstance(self, key, embeds, tags))

    def rows(self, key: str, embed: Embed, tag: Any) -> list[Any]:
        """The rows that the owner with this tag embeds. Raises the error of any row that cannot be read."""
        if embed not in self._found:
            try:
                self._read(embed)
            except Exception as error:
                if not is_about_values(error):
                    raise
                self._found[embed] = None
        by_tag = self._found[embed]
        rows = (EmbeddedRows(self._reader, [key])._read(embed) if by_tag is None else by_tag).get(tag, [])
        for row in rows:
            if isinstance(row, Exception):
                raise row
        return rows

    def _read(self, embed: Embed) -> dict[Any, list[Any]]:
        """Read an embed and all embeds nested in it.

        Nested rows may be shared by objects, so no single key owns them.
        """
        found = self._reader.embedded(embed, self._keys)
        for inner in embed.embeds:
            self._read(inner)
        for listed in found.values() if embed.embeds else ():
            for row, tags in listed:
                if not isinstance(row, Exception):
                    self.attach(row, "", embed.embeds, tags)
        by_tag = self._found[embed] = {tag: [row for row, _ in listed] for tag, listed in found.items()}
        return by_tag


class _RowsOfInstance:
    """Attached to one instance. Call it with an embed to get that instance's embedded rows."""

    __slots__ = ("_batch", "_embeds", "_key", "_tags")

    def __init__(self, batch: EmbeddedRows, key: str, embeds: Sequence[Embed], tags: Sequence[Any]) -> None:
        self._batch, self._key, self._embeds, self._tags = batch, key, embeds, tags

    def __call__(self, embed: Embed) -> list[Any]:
        return self._batch.rows(self._key, embed, self._tags[self._embeds.index(embed)])

    def __reduce__(self) -> Any:
        """A hook may copy or pickle an instance. The copy must not take the whole batch along."""
        return _RowsOfInstance, (None, "", (), ())
