"""The configuration that only a superuser may edit, since it could make anyone a superuser."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db.models import Model
from django.utils.translation import gettext_lazy as _

from exchange import handlers
from exchange.incoming.export_requests import askable_buses
from exchange.incoming.replica.handler import ModelsHandler
from exchange.incoming.replica.mapping import Mapping
from exchange.mapping.credentials import grants_rights, is_credential
from exchange.mapping.embeds import Links
from exchange.mapping.fields import AnyField
from exchange.mapping.names import split
from exchange.mapping.relations import relations_along
from exchange.mapping.rows import Row
from exchange.mapping.topics import overlap
from exchange.mapping.watchable import find_model
from exchange.models import Bus, Cluster, Handler, Source, Subscription

REASON = _(
    "Only a superuser may set this up or change it, for one of these reasons: it writes users, permissions or "
    "scheduled tasks; it sends passwords or tokens; it serves such a flow or shares its topic; or it logs in by a "
    "token provider."
)


def privileged() -> set[Model]:
    """Handlers that write permissions, sources that send credentials, and whatever could feed or read them."""
    found = _with_flows(grants_rights)
    found |= _requesting(found)
    for flow in [one for one in found if isinstance(one, Bus | Subscription)]:
        found |= {model(pk=pk) for model, pk in ((Cluster, flow.cluster_id), (Handler, flow.handler_id)) if pk}
    # A token provider logs in with the host's own identity, to whichever brokers the cluster names.
    found |= set(Cluster.objects.exclude(token_provider=""))
    return found | {source for source in Source.objects.all() if Bus(pk=source.bus_id) in found}


def carrying_credentials() -> set[Model]:
    """The part of the privileged configuration whose messages only a superuser may see."""
    return _with_flows(lambda model: any(map(is_credential, model._meta.concrete_fields)))


def _with_flows(is_guarded: Callable[[type[Model]], bool]) -> set[Model]:
    """The handlers that write a guarded model, the buses that send credentials, and all flows on their topics."""
    found: set[Model] = {handler for handler in Handler.objects.all() if any(map(is_guarded, _written_by(handler)))}
    flows: list[Bus | Subscription] = [*Bus.objects.all(), *Subscription.objects.all()]
    found |= {Bus(pk=source.bus_id) for source in Source.objects.all() if _sends_credentials(source)}
    own = [flow for flow in flows if flow in found or Handler(pk=flow.handler_id or 0) in found]
    return {*own, *_sharing(own, flows)} | found


def _requesting(found: set[Model]) -> set[Model]:
    """The handlers that take export requests for these buses, and the flows that could bring them one."""
    ids = [one.pk for one in found if isinstance(one, Bus)]
    names = set(Bus.objects.filter(pk__in=ids).values_list("name", flat=True))
    asking = [one for one in Handler.objects.all() if not names.isdisjoint(askable_buses(one))] if names else []
    if not asking:
        return set()
    own: list[Bus | Subscription] = [*Subscription.objects.filter(handler__in=asking)]
    return {*asking, *own, *_sharing(own, [*Bus.objects.all(), *Subscription.objects.all()])}


def _sharing(own: list[Bus | Subscription], flows: list[Bus | Subscription]) -> list[Bus | Subscription]:
    """The flows that share a topic with `own`. The cluster is ignored, since two clusters can have the same brokers."""
    topics = {flow.topic for flow in own if flow.topic}
    return [flow for flow in flows if flow.topic and any(overlap(flow.topic, topic) for topic in topics)]


def _written_by(handler: Handler) -> list[type[Model]]:
    if not issubclass(handlers.registry.classes.get(handler.implementation, object), ModelsHandler):
        return []
    try:
        return [table.model for target in Mapping(handler.parameters).targets.values() for table in target.tables]
    except ValidationError:
        # A deploy has broken the handler's parameters. Its messages remain, and are applied once those are corrected.
        topics = handler.parameters.get("topics")
        return [model for line in topics.values() for model in _named_in(line)] if isinstance(topics, dict) else []


def _named_in(line: Any) -> list[type[Model]]:
    with suppress(LookupError, TypeError, ValueError):
        if "app" in line:
            return list(apps.get_app_config(str(line["app"])).get_models())
        return list(filter(None, [find_model(str(line["model"]))]))
    return []


def _sends_credentials(source: Source) -> bool:
    try:
        document = source.document()
    except ValidationError:
        # A deploy has broken the source, but its topic still holds what it has sent.
        return any(map(is_credential, _once_sent(source)))
    fields = [*document.key.fields, *(field for _prefix, row in document.rows() for field in row.fields)]
    fields += [path[-1].far for path in document.embedded if isinstance(path[-1], Links)]
    return any(map(is_credential, fields))


def _once_sent(source: Source) -> Iterator[AnyField]:
    """The fields that a broken source may have sent, at each level that still resolves.

    `exclude` is ignored, because it may be the broken setting.
    """
    if (model := find_model(source.model)) is None:
        return
    if source.key_fields:
        yield from Row(model, source.key_fields).fields
    levels = {"": model}
    for path in (*source.children, *source.related, *source.fields):
        prefix = ""
        for crossed in relations_along(model, path):
            prefix += f"{crossed.name}."
            levels[prefix] = crossed.model
    for prefix, inner in levels.items():
        yield from Row(inner, [name for start, name in map(split, source.fields) if start == prefix]).fields
