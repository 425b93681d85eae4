"""Amazon MSK's IAM login, signed with the AWS credentials of this process."""

import re

from django.utils.translation import gettext as _

from exchange.errors import KafkaUnavailable
from exchange.models import Cluster
from exchange.tokens import Token, token_provider

_REGION = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com\b")


@token_provider("aws-msk-iam")
def msk_token(cluster: Cluster) -> Token:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        text = _("Amazon's signer is not installed. Run: %(command)s")
        raise KafkaUnavailable(text % {"command": "pip install aws-msk-iam-sasl-signer-python"}) from None
    region = _region(cluster)
    try:
        value, milliseconds = MSKAuthTokenProvider.generate_auth_token(region)
    except AttributeError as error:
        # The signer fails in this way when it has found no credentials.
        text = _("No AWS credentials were found. Give this process an IAM role, or set AWS_PROFILE.")
        raise KafkaUnavailable(text) from error
    return Token(value, milliseconds / 1000)


def _region(cluster: Cluster) -> str:
    if cluster.aws_region:
        return cluster.aws_region
    if found := _REGION.search(cluster.bootstrap_servers.lower()):
        return found[1]
    raise KafkaUnavailable(_("The brokers' names do not tell the AWS region. Type it in the cluster's form."))
