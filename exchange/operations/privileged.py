"""The configuration that only a superuser may edit, since it could make anyone a superuser."""

from contextlib import suppress
from typing import Any, TypeAlias

from django.core.exceptions import ValidationError
from django.db.models import Model
from django.utils.translation import gettext_lazy as _

from exchange import handlers
from exchange.incoming.replica.handler import ModelsHandler
from exchange.incoming.replica.mapping import Mapping
from exchange.mapping.credentials import grants_rights, is_credential
from exchange.models import Bus, Cluster, Handler, Source, Subscription
from exchange.topics import overlap

REASON = _(
    "Only a superuser may set this up or change it. It writes users, permissions or scheduled tasks, or sends "
    "passwords or tokens, or it serves or shares a topic with a flow that does."
)

Flow: TypeAlias = Bus | Subscription


def privileged() -> set[Model]:
    """Handlers that write rights, sources that send credentials, and all that could feed or read them."""
    found: set[Any] = {handler for handler in Handler.objects.all() if _writes_rights(handler)}
    sources = list(Source.objects.select_related("bus"))
    flows: list[Flow] = [*Bus.objects.all(), *Subscription.objects.all()]
    found |= {source.bus for source in sources if _sends_credentials(source)}
    found |= {flow for flow in flows if Handler(pk=flow.handler_id or 0) in found}
    # On any cluster, since two of them can have the same brokers.
    topics = {flow.topic for flow in flows if flow in found and flow.topic}
    found |= {flow for flow in flows if flow.topic and any(overlap(flow.topic, topic) for topic in topics)}
    for flow in [flow for flow in flows if flow in found]:
        found |= {model(pk=pk) for model, pk in ((Cluster, flow.cluster_id), (Handler, flow.handler_id)) if pk}
    return found | {source for source in sources if source.bus in found}


def _writes_rights(handler: Handler) -> bool:
    with suppress(ValidationError):  # It writes nothing until it is corrected, and that edit is judged.
        if issubclass(handlers.registry.classes.get(handler.implementation, object), ModelsHandler):
            targets = Mapping(handler.parameters).targets.values()
            return any(grants_rights(table.model) for target in targets for table in target.tables)
    return False


def _sends_credentials(source: Source) -> bool:
    with suppress(ValidationError):
        document = source.document()
        sent = [*document.key.fields, *(field for _prefix, row in document.rows() for field in row.fields)]
        return any(map(is_credential, sent))
    return False
