"""Starting coordinators in ways that save a test its waits."""

import json
import sys
from importlib import import_module

from headrace.cli.main import main


def take_over(cluster):
    """Start a coordinator in a dead one's place, as if the dead one's leases had run out."""
    cluster.db.all("UPDATE jobs SET lease_until = now() WHERE lease_until IS NOT NULL")
    cluster.the_coordinator = cluster.coordinator()


def coordinator_with(cluster, module, **constants):
    """A coordinator with other values for some constants of one of its modules."""
    return cluster.coordinator(program=[sys.executable, "-P", "-m", __name__, module, json.dumps(constants)])


if __name__ == "__main__":
    names = vars(import_module(f"headrace.workers.coordinator.{sys.argv.pop(1)}"))
    constants = json.loads(sys.argv.pop(1))
    assert constants.keys() <= names.keys()
    names.update(constants)
    main()
