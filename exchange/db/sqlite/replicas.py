"""What writing a replica needs to know of the host's tables."""

import orjson
from django.db.models import Model

from exchange.catalog.sqlite import UNIQUE
from exchange.db.base import fetch
from exchange.db.constraints import Constraints

# No pragma says whether a foreign key is deferred.
_DEFERS = "SELECT 1 FROM sqlite_master WHERE name = %s COLLATE NOCASE AND sql LIKE '%%INITIALLY DEFERRED%%'"
_STRICT_REFERRERS = """
SELECT 1 FROM sqlite_master AS other, pragma_foreign_key_list(other.name) AS reference
WHERE other.type = 'table' AND reference."table" = %s COLLATE NOCASE
AND (reference.on_delete <> 'NO ACTION' OR other.sql NOT LIKE '%%INITIALLY DEFERRED%%')
"""


def constraints(model: type[Model]) -> Constraints:
    table = [model._meta.db_table]
    columns = fetch("SELECT name, pk FROM pragma_table_xinfo(%s)", table)
    # An integer primary key has no index, so UNIQUE does not list it.
    primary = [name for name, in_key in columns if in_key]
    foreign_keys = [name for (name,) in fetch('SELECT "from" FROM pragma_foreign_key_list(%s)', table)]
    return Constraints(
        columns=[name for name, _in_key in columns],
        unique=[*([primary] if primary else []), *(orjson.loads(names) for (names,) in fetch(UNIQUE, table))],
        foreign_keys=foreign_keys,
        immediate=[] if fetch(_DEFERS, table) else foreign_keys,
        defers_referrers=not fetch(_STRICT_REFERRERS, table),
    )
