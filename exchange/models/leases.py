"""Leases, which say which process works on a flow."""

from django.db import models


class LeaseRow(models.Model):
    """One process's right to work on a flow. Ids are never used twice, so the id is also the fencing token."""

    class Role(models.TextChoices):
        EXPORT = "export"
        HELPER = "helper"
        PROCESSING = "processing"

    role = models.CharField(max_length=10, choices=Role)
    #: A subscription's id for processing, and otherwise a bus's.
    flow_id = models.BigIntegerField()
    #: Numbers the workers, for a role that several processes can have at once.
    slot = models.PositiveSmallIntegerField()
    #: The id of the lock that the holder's process keeps for as long as it lives.
    holder = models.BigIntegerField()
    expires_at = models.DateTimeField()
    #: Set by a process that waits for the lease, to ask the holder to give it up.
    wanted = models.BooleanField(db_default=False)
    #: Who has cancelled the run, if anybody.
    cancelled_by = models.CharField(max_length=254, null=True)  # noqa: DJ001

    class Meta:
        db_table = "exchange_lease"
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=("role", "flow_id", "slot"), name="exchange_lease_of_slot"),)

    def __str__(self) -> str:
        return f"{self.role} {self.flow_id}, slot {self.slot}"
