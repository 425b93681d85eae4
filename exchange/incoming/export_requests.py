"""Lets another system ask for objects to be sent again."""

from contextlib import nullcontext
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from exchange.capture.paging import matching_keys
from exchange.capture.registering import register_keys
from exchange.formats import jsontext, types
from exchange.handlers import ImportHandler, Message, PermanentError, handler, registry
from exchange.mapping.keys import MAX_KEY_BYTES, Key
from exchange.mapping.names import unknown
from exchange.models import Bus, Handler, Source
from exchange.outgoing.backfill import start_backfill

MAX_KEYS = 10_000

_NAMES = ("bus", "source", "keys", "filter")


@handler("export-requests")
class ExportRequests(ImportHandler):
    """Built in: has a bus send again the objects that a message names by keys or by a filter."""

    @classmethod
    def check_parameters(cls, parameters: dict[str, Any]) -> None:
        names = _listed(parameters)
        if not names or parameters != {"buses": names}:
            raise ValidationError(_('Write {"buses": ["orders"]}, with the names of the buses that may be asked.'))

    def handle(self, message: Message) -> None:
        request = message.value
        if not isinstance(request, dict):
            raise PermanentError(gettext_noop('A request is a JSON object, such as {"bus": "orders", "keys": [7]}.'))
        for name in sorted(request.keys() - _NAMES):
            raise PermanentError(
                gettext_noop("A request has no %(name)s. It has: %(known)s.")
                % {"name": repr(name[:100]), "known": ", ".join(_NAMES)}
            )
        if ("keys" in request) == ("filter" in request):
            raise PermanentError(gettext_noop('A request has either "keys" or "filter".'))
        source = _source(self._bus(request.get("bus")), request.get("source"))
        if "keys" in request:
            _register(source, request["keys"])
        else:
            _backfill(source, request["filter"], started_by=self.subscription.name)

    def _bus(self, name: Any) -> Bus:
        if name not in _listed(self.parameters):
            raise PermanentError(
                gettext_noop('The handler\'s "buses" do not list %(name)s.') % {"name": repr(str(name)[:100])}
            )
        if (bus := Bus.objects.filter(name=name).first()) is None:
            raise PermanentError(gettext_noop('There is no bus "%(name)s".') % {"name": name})
        return bus


def askable_buses(row: Handler) -> list[str]:
    """The names of the buses that this handler accepts requests for. Empty for a handler of another kind."""
    takes_requests = issubclass(registry.classes.get(row.implementation, object), ExportRequests)
    return _listed(row.parameters) if takes_requests else []


def check_askable(row: Handler) -> None:
    """Raises ValidationError if a listed bus does not exist.

    This is not part of check_parameters(), because a configuration file's handlers are stored before its buses.
    """
    for name in askable_buses(row):
        if not Bus.objects.filter(name=name).exists():
            raise ValidationError({"parameters": _('There is no bus "%(name)s".') % {"name": name}})


def _listed(parameters: dict[str, Any]) -> list[str]:
    names = parameters.get("buses")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _source(bus: Bus, label: Any) -> Source:
    sources = {source.model: source for source in bus.sources.all()}
    if label is None:
        if len(sources) != 1:
            raise PermanentError(
                gettext_noop('Give a "source". The bus "%(bus)s" has: %(known)s.')
                % {"bus": bus, "known": ", ".join(sources) or "none"}
            )
        [label] = sources
    label = str(label)
    for model in sorted(sources, key=lambda model: model != label):
        if model.lower() == label.lower():
            return sources[model]
    raise PermanentError(unknown(f'"{bus}"', label[:100], list(sources)))


def _register(source: Source, keys: Any) -> None:
    """Register only the objects that exist and match the source's filter.

    Tombstones for the other keys would tell the requester which objects exist but are filtered out.
    """
    if not isinstance(keys, list) or not 0 < len(keys) <= MAX_KEYS:
        raise PermanentError(gettext_noop('"keys" is a list of 1 to %(most)s keys.') % {"most": MAX_KEYS})
    document = source.usable_document()
    texts = dict.fromkeys(_text(document.key, one) for one in keys)
    found = matching_keys(document.matching(), document.key, texts, document.key, nullcontext, is_loose=True)
    register_keys(source.pk, dict.fromkeys(found), forced=True)


def _text(key: Key, given: Any) -> str:
    text = given if isinstance(given, str) else jsontext.dumps(given).decode()
    is_storable = "\0" not in text and "\\u0000" not in text and text == text.encode(errors="replace").decode()
    has_shape = isinstance(given, types.SCALARS if key.is_single else (str, list))
    if not (has_shape and is_storable and len(text) <= MAX_KEY_BYTES and key.parse(text) is not None):
        raise PermanentError(
            gettext_noop("The key %(key)s does not fit %(fields)s.")
            % {"key": repr(text[:100]), "fields": ", ".join(key.lookups)}
        )
    return text


def _backfill(source: Source, given: Any, started_by: str) -> None:
    # Without a filter, a backfill would replace those that an administrator has started.
    if not given or not isinstance(given, dict):
        raise PermanentError(
            gettext_noop('"filter" is an object with at least one lookup, such as {"status": "paid"}.')
        )
    try:
        start_backfill(source.bus, started_by, source=source.model, filter=given, may_edit=False)
    except ValidationError as error:
        raise PermanentError(" ".join(error.messages)) from None
