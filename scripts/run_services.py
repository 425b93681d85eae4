"""`scripts/services`: PostgreSQL, Apache Kafka and a schema registry for development, until Ctrl-C."""

import sys
import time

from scripts.servers import Kafka, Postgres, ServerError, exit_on_signals
from scripts.servers.postgres import NOT_DURABLE
from scripts.servers.registry import Registry


def main() -> None:
    exit_on_signals()
    with Postgres(NOT_DURABLE) as postgres, Kafka() as kafka, Registry() as registry:
        servers = (postgres, kafka, registry)
        for name, value in (postgres.environment | kafka.environment | registry.environment).items():
            print(f"export {name}={value}", flush=True)
        print("Paste those lines into another shell. Ctrl-C stops the servers and deletes their data.", file=sys.stderr)
        while not (stopped := next((server for server in servers if not server.running), None)):
            time.sleep(1)
        raise ServerError(f"{stopped.name} stopped:\n{stopped.log.read_text(errors='replace')[-4000:]}")


if __name__ == "__main__":
    try:
        main()
    except ServerError as error:
        sys.exit(str(error))
