"""`helm upgrade`."""

from tests.deploy.chart import install
from tests.deploy.installed.system import VALUES
from tests.deploy.local_pods import secret


def test_an_upgrade_keeps_the_passwords(system):
    install(system.api_server, **VALUES | {"nats": {"replicas": 3}, "api": {"auth": "token"}})
    assert secret(system.kube, "berth") == system.passwords
