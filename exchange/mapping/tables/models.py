"""Unmanaged models for some tables, with foreign keys between them, in a registry of their own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, ClassVar, TypeGuard

from django.apps.registry import Apps
from django.db import models

from exchange.catalog.base import Description, ForeignKeyConstraint, TableName
from exchange.mapping.tables.columns import CompositeKey, column_field, is_sortable, value_field
from exchange.mapping.tables.names import FieldNames
from exchange.mapping.topics import TABLE_PREFIX, default_suffix

_APP = "tables"
_numbers = count()


class TableModel(models.Model):
    """The base of the run-time models. Its attributes are private, since a column can have any other name."""

    _table: ClassVar[Description]
    #: What the catalogue gave as the table's version.
    _version: ClassVar[str]

    class Meta:
        abstract = True

    def __reduce__(self) -> Any:
        """Django's __reduce__ looks the model up among the installed apps, so a hook could not copy a row."""
        return object.__new__, (type(self),), self.__getstate__()


def is_table(model: Any) -> TypeGuard[type[TableModel]]:
    return issubclass(model, TableModel)


def is_keyless(model: Any) -> bool:
    """Whether this is a table without a unique key. Its model has a `pk`, as Django demands, but that may repeat."""
    return is_table(model) and not _identity(model._table)


def keyed(model: Any, names: Sequence[str]) -> type[models.Model]:
    """A keyless table's model with these fields as its `pk`. Unknown names are for the caller to refuse."""
    columns = {name: f.column for f in model._meta.concrete_fields for name in (f.name, f.attname, f.column)}
    if not columns.keys() >= set(names):
        return model
    registry: TableApps = model._meta.apps
    return registry.keyed(model._table.name, list(dict.fromkeys(columns[name] for name in names)))


def bare_name(model: type[models.Model]) -> str:
    """The table without its schema, so that a rule for it also holds for a copy in another."""
    return model._meta.db_table.rpartition('"."')[2].strip('"').lower()


class TableApps(Apps):
    """The app registry of the run-time models, apart from the host's. Django finds reverse relations through it."""

    def __init__(self, tables: Sequence[Description], versions: Mapping[TableName, str]) -> None:
        self.by_name: dict[TableName, type[TableModel]] = {}
        super().__init__(())
        self._versions = versions
        self._tables = {table.name: table for table in tables if table.columns}
        self._keyed: dict[tuple[TableName, tuple[str, ...]], type[TableModel]] = {}
        self._names = {name: FieldNames(name, [c.name for c in table.columns]) for name, table in self._tables.items()}
        self._references: dict[tuple[TableName, str], ForeignKeyConstraint] = {}
        for name, table in self._tables.items():
            for reference in table.references:
                if reference.target in self._tables and not self._leads_back(name, reference):
                    self._references.setdefault((name, reference.column), reference)
        self._forward = {origin: self._names[origin[0]].forward(one) for origin, one in self._references.items()}
        self._classes = {name: f"table{next(_numbers)}" for name in self._tables}
        reverse = self._reverse_names()
        built = {name: self._build(table, _identity(table), reverse) for name, table in self._tables.items()}
        for model in built.values():
            _label(model)
        self.by_name = built

    def get_models(self, *args: Any, **kwargs: Any) -> list[Any]:
        return list(self.by_name.values())

    def clear_cache(self) -> None:
        """There is none to clear: the models are used only once they are complete."""

    def keyed(self, name: TableName, columns: Sequence[str]) -> type[TableModel]:
        """For a table that has no key: a second model, whose `pk` is these columns. No relation leads to it."""
        if (identity := (name, tuple(columns))) not in self._keyed:
            model = self._build(self._tables[name], columns, None)
            _label(model)
            self._keyed.setdefault(identity, model)
        return self._keyed[identity]

    def _leads_back(self, name: TableName, reference: ForeignKeyConstraint) -> bool:
        """Whether following this foreign key leads back to its own column.

        A foreign key takes its type from its target, so such a ring has to be cut.
        """
        step: ForeignKeyConstraint | None = reference
        while step and (step.target, step.target_column) != (name, reference.column):
            step = self._references.get((step.target, step.target_column))
        return step is not None

    def _reverse_names(self) -> dict[tuple[TableName, str], str]:
        by_target = defaultdict(list)
        for origin, reference in self._references.items():
            by_target[reference.target].append(origin)
        found: dict[tuple[TableName, str], str] = {}
        for target, origins in by_target.items():
            names = self._names[target].reverse((origin[0], self._forward[origin]) for origin in origins)
            found |= zip(origins, names, strict=True)
        return found

    def _field_name(self, table: TableName, column: str) -> str:
        return self._forward.get((table, column)) or self._names[table].columns[column]

    def _build(
        self, table: Description, key: Sequence[str], reverse: Mapping[tuple[TableName, str], str] | None
    ) -> Any:
        name, attributes = table.name, self._names[table.name].columns
        sortable = [column.name for column in table.columns if is_sortable(column)]
        # Without a key, some column serves as `pk`. Django tests it for NULL after a join, so prefer a NOT NULL column.
        stand_in = min(
            table.columns, key=lambda c: (c.null, (name, c.name) not in self._references, not is_sortable(c))
        )
        key = key or [stand_in.name]
        is_real = bool(_identity(table))
        fields = {}
        for column in table.columns:
            is_key = list(key) == [column.name]
            if reference := self._references.get((name, column.name)):
                field = column_field(
                    models.OneToOneField if [column.name] in table.unique else models.ForeignKey,
                    column,
                    attributes[column.name],
                    to=f"{_APP}.{self._classes[reference.target]}",
                    to_field=self._field_name(reference.target, reference.target_column),
                    on_delete=models.DO_NOTHING,  # The database does what its constraint says.
                    related_name=reverse[name, column.name] if reverse else "+",
                    primary_key=is_key,
                )
            else:
                field = value_field(column, attributes[column.name], primary_key=is_key)
            fields[self._field_name(name, column.name)] = field
        if len(key) > 1:
            fields["pk"] = CompositeKey(*(attributes[column] for column in key))
        meta = {
            "apps": self,
            "app_label": _APP,
            "db_table": table.db_table,
            "managed": False,
            "unique_together": [[self._field_name(name, column) for column in some] for some in table.unique],
            # Rows without a key need an ordering, or an embedded list could come in another order each time.
            "ordering": [] if is_real else [models.F(attributes[column]).asc() for column in sortable],
        }
        own = {"__module__": __name__, "Meta": type("Meta", (), meta), "_table": table}
        class_name = f"table{next(_numbers)}" if reverse is None else self._classes[name]
        model: Any = type(class_name, (TableModel,), own | fields | {"_version": self._versions.get(name, "")})
        if not is_real:
            model._meta.pk.primary_key = model._meta.pk.unique = False
        return model


def _identity(table: Description) -> list[str]:
    """The primary key, or else a unique index that can serve as one."""
    required = {column.name for column in table.columns if not column.null}
    return table.primary_key or next((some for some in table.unique if required.issuperset(some)), [])


def _label(model: Any) -> None:
    """Give the model its table's name. This comes after registering, since Django's registry ignores case."""
    meta, (schema, table) = model._meta, model._table.name
    meta.app_label, meta.object_name, meta.model_name = TABLE_PREFIX + schema, table, table.lower()
    meta.verbose_name = meta.verbose_name_plural = table
    model.__name__ = model.__qualname__ = default_suffix(meta.label)
