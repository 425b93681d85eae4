"""A django-q2 worker's share of another process's run."""

from contextlib import closing
from typing import Any

from exchange import db
from exchange.db.base import Space
from exchange.models import ExportRun
from exchange.outgoing.hooks import new_handler, source_view
from exchange.outgoing.ledger import Cancelled, Ledger
from exchange.outgoing.link import Link
from exchange.outgoing.moment import Moment
from exchange.outgoing.parcels import Parcels
from exchange.outgoing.setup import Setup


def help_run(invitation: dict[str, Any]) -> None:
    """Sends parcels while some are free. What it fails to send, the run takes back."""
    record = ExportRun.objects.filter(pk=invitation["run"], status=ExportRun.Status.RUNNING).first()
    if record is None:
        return
    setup = Setup.read(record.bus_id)
    bus = setup.bus
    ledger = Ledger(bus, record)
    ledger.is_open = True
    parcels = Parcels(ledger, invitation["sequence"], invitation["source"], to_the_end=False)
    # An edited bus would send some batches to another topic, or in another form.
    if not parcels.rows.exists() or bus.fingerprint() != invitation["settings"]:
        return
    with db.database().lock_holder() as holder, holder.seat(Space.HELPING, bus.pk, bus.helpers) as seat:
        try:
            if seat is not None:
                _send(setup, ledger, parcels, invitation)
        except Cancelled:
            pass
        except Exception:
            ledger.logger.exception("A helper of run %s gave up, and the run goes on without it", record)


def _send(setup: Setup, ledger: Ledger, parcels: Parcels, invitation: dict[str, Any]) -> None:
    bus = ledger.bus
    source = source_view(bus.sources.get(pk=invitation["source"]))
    vars(source).update(invitation["view"])
    handler = new_handler(bus, invitation["context"])
    with closing(Link()) as link:
        snapshot, sequence = invitation["snapshot"], invitation["sequence"]
        moment = Moment(setup, ledger, handler, snapshot, link, doubts_remain=True, sequence=sequence)
        moment.send_supply(source, parcels, bus.threads)
