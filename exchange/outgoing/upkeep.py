"""What the hourly clean-up does for each bus. One that is paused or disabled has no run to do it."""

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
                    # In case rows were loaded into the queue from a dump, with the transaction ids that they had.
                    lease.commit(db.outbox().store_position(bus.pk, None))
