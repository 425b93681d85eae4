"""exchange_secrets: stores a cluster's secret, or re-encrypts all secrets."""

import sys
from argparse import ArgumentParser
from getpass import getpass
from typing import Any

from django.core.management.base import CommandError
from django.db import transaction
from django.views.decorators.debug import sensitive_variables

from exchange.management.base import ExchangeCommand
from exchange.models import Cluster
from exchange.models.certificates import check_pair
from exchange.models.secrets import SecretUnreadable


class Command(ExchangeCommand):
    help = "Store a cluster's secret, or encrypt all secrets again with the newest key."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("rotate", help="encrypt every secret with the newest key, so that older keys can go")
        store = actions.add_parser("set", help="store a secret that is read from standard input")
        store.add_argument("cluster", help="the cluster's name")
        store.add_argument("secret", choices=Cluster.SECRETS)

    def handle(self, *_: Any, **options: Any) -> None:
        if options["action"] == "rotate":
            self._rotate()
        else:
            self._set(Cluster.named(options["cluster"]), options["secret"])

    @sensitive_variables()
    def _set(self, cluster: Cluster, name: str) -> None:
        if name not in cluster.needed_secrets():
            raise CommandError(f'The cluster "{cluster}" uses no {name}. Set up its security first.')
        text = getpass() if name != "ssl_key" and sys.stdin.isatty() else sys.stdin.read().rstrip("\r\n")
        if not text:
            raise CommandError("The secret is empty. Give it on standard input.")
        setattr(cluster, name, text)
        if name == "ssl_key":
            check_pair(cluster.ssl_certificate, text)
        cluster.save(update_fields=[name])
        self.stdout.write(f'Stored the {name} of "{cluster}".')

    def _rotate(self) -> None:
        count, failures = 0, []
        with transaction.atomic():
            for cluster in Cluster.objects.select_for_update(no_key=True):
                for name in Cluster.SECRETS:
                    try:
                        if text := getattr(cluster, name).reveal():
                            count += Cluster.objects.filter(pk=cluster.pk).update(**{name: text})
                    except SecretUnreadable as error:
                        failures.append(f'The {name} of the cluster "{cluster}" was left as it is. {error}')
        self.stdout.write(f"Secrets encrypted with the newest key: {count}.")
        if failures:
            raise CommandError("\n".join(failures))
