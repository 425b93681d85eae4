"""What the requests to a schema registry and to a token URL share.

Either address may be that of any server which this host can reach, so no message quotes the answer.
"""

import ssl

from django.utils.translation import gettext as _

from exchange.models import Cluster

TIMEOUT = 5


def trust(context: ssl.SSLContext, cluster: Cluster) -> ssl.SSLContext:
    """Trust the system's CAs and the cluster's. Brokers often use a private CA while these servers use a public one."""
    context.load_default_certs()
    if cluster.ssl_ca:
        # Python 3.13 would refuse many a private authority that librdkafka takes, for extensions that it lacks.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.load_verify_locations(cadata=cluster.ssl_ca.encode("ascii", "ignore").decode())
    return context


def connection_problem(error: BaseException | None) -> str:
    """The cause and remedy of a failed HTTP request. The error's own text may quote the server."""
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            return _("Its certificate is not trusted. Check the CA certificates, and that it names this host.")
        if isinstance(error, ssl.SSLError):
            return _("TLS failed. Check that this port expects https.")
        if isinstance(error, ConnectionRefusedError):
            return _("Nothing listens at that address. Check the port, and that the server is running.")
        if isinstance(error, TimeoutError):
            return _("It did not answer in time. Check the address, and any firewall on the way.")
        error = error.__cause__ or error.__context__
    return _("The connection failed. Check the host name, the port, and whether it expects http or https.")
