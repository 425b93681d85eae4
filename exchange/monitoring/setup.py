"""Whether a flow's settings still fit the code. A deploy can break them without any edit."""

from django.core.exceptions import ValidationError

from exchange.errors import summary
from exchange.formats import serdes
from exchange.models import Bus, Subscription


def setup_problem(flow: Bus | Subscription) -> str:
    """Why the flow cannot start, or nothing."""
    try:
        for name in (flow.key_serde, flow.value_serde):
            serdes.registry.get(name)
        flow.check_serdes(flow.cluster)
        if isinstance(flow, Bus):
            flow.check_sources(flow.sources.all())
        else:
            flow.handler_class().check_parameters(flow.handler.parameters)
    except ValidationError as error:
        return " ".join(error.messages)
    except Exception as error:  # The host's own check_parameters may raise anything.
        return summary(error)
    return ""
