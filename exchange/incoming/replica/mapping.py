"""The `models` handler's parameters: which model each topic goes to."""

from contextlib import suppress
from typing import Any

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db.models import Model
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from exchange.handlers import Message, PermanentError
from exchange.incoming.replica.change import RowChange
from exchange.incoming.replica.envelopes import AcceptedNames, read_event
from exchange.incoming.replica.target import Target
from exchange.mapping.topics import overlap
from exchange.mapping.watchable import refusal


class Mapping:
    """Raises ValidationError where the parameters do not fit the models."""

    def __init__(self, parameters: dict[str, Any]) -> None:
        topics = parameters.get("topics")
        if not topics or not isinstance(topics, dict) or parameters.keys() - {"topics", "sequences"}:
            raise ValidationError(_('Write {"topics": {"shop.product": {"model": "shop.Product"}}}, with your names.'))
        self.advances_sequences = parameters.get("sequences", False)
        if not isinstance(self.advances_sequences, bool):
            raise ValidationError(_('"sequences" is true or false.'))
        #: The target for each topic's name, or for each prefix that ends in *.
        self.targets: dict[str, Target] = {}
        # Whole apps come last, because a topic's own entry takes precedence.
        for topic, line in sorted(topics.items(), key=lambda item: _names_app(item[1])):
            try:
                targets = _of_app(topic, line, self._children()) if _names_app(line) else {topic: Target(line)}
            except ValidationError as error:
                raise ValidationError([f"{topic}: {text}" for text in error.messages]) from None
            self.targets = targets | self.targets

    def target(self, topic: str) -> Target:
        """Raises PermanentError."""
        if target := self.targets.get(topic):
            return target
        if not (prefixes := [name for name in self.targets if name.endswith("*") and topic.startswith(name[:-1])]):
            raise PermanentError(
                gettext_noop('The handler\'s "topics" name no model for "%(topic)s". Add it, and requeue.')
                % {"topic": topic}
            )
        return self.targets[max(prefixes, key=len)]

    def read(self, message: Message) -> RowChange:
        """Raises PermanentError, and Decline for a message that is about no row."""
        try:
            target = self.target(message.topic)
        except PermanentError:
            # Debezium's heartbeats and notices come in topics of their own under the same prefix. Decline those.
            with suppress(PermanentError):
                read_event(message, AcceptedNames())
            raise
        return target.read(message)

    def read_by(self, pattern: str) -> list[Target]:
        """The targets that a subscription to this topic or prefix can reach."""
        return [target for name, target in self.targets.items() if overlap(name, pattern)]

    def _children(self) -> set[type[Model]]:
        return {table.model for target in self.targets.values() for _embed, table in target.children}


def _names_app(settings: Any) -> bool:
    return isinstance(settings, dict) and "app" in settings


def _of_app(pattern: str, settings: dict[str, Any], embedded: set[type[Model]]) -> dict[str, Target]:
    """Map each model of an app to the topic that a bus with this pattern would send it to."""
    left_out = settings.get("exclude", [])
    if not pattern.endswith("*") or settings.keys() - {"app", "exclude"} or not isinstance(left_out, list):
        raise ValidationError(_('Map a prefix to an app as in "shop.*": {"app": "shop", "exclude": ["Review"]}.'))
    try:
        models = {model.__name__.lower(): model for model in apps.get_app_config(str(settings["app"])).get_models()}
    except LookupError:
        raise ValidationError(_('There is no app "%(app)s".') % {"app": settings["app"]}) from None
    names = [str(name).lower() for name in left_out]
    for name in set(names) - models.keys():
        raise ValidationError(_('The app "%(app)s" has no model "%(name)s".') % {"app": settings["app"], "name": name})
    return {
        pattern[:-1] + name: Target({"model": model._meta.label})
        for name, model in models.items()
        if name not in names and model not in embedded and not refusal(model)
    }
