"""The hourly clean-up of each bus's queue and dead runs. A paused or disabled bus has no run that would do it."""

from exchange import db
from exchange.leases.holder import Holder, Role
from exchange.models import Bus
from exchange.outgoing import queue, recovery


def tidy_buses() -> None:
    with Holder() as holder:
        for bus in Bus.objects.all():
            with holder.lease(Role.EXPORT, bus) as lease:
                if lease:
                    recovery.take_over(lease, bus)
                    queue.compact(lease, bus)
                    # Forget the position: rows restored from a dump keep their old transaction ids, and it would skip
                    # them.
                    lease.commit(db.outbox().store_position(bus.pk, None))
