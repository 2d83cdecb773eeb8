"""Every service of 0.1.0 on real servers, each with this version's ready to take its place."""

from contextlib import ExitStack

import yaml

from tests.rig import wait_until
from tests.rig.rbac import ROLES, USER, kubeconfig_with
from tests.rig.services import Service

ORDER = (
    "recorder",
    "api",
    "metrics-collector",
    "binder",
    "scheduling-core",
    "topology-updater",
    "node-watcher",
)
"""Whatever reads the log is upgraded before a service writes what 0.1.0 cannot read."""

_ROLE_NAMES = ("berth-observer", "berth-scheduler")


class TwoVersions(ExitStack):
    """`old` and `new` hold the services by name. Leaving the block ends those that run."""

    def __init__(self, folder, old_programs, api_server, nats_server, database_url):
        super().__init__()
        self.kube, self.database_url = api_server.client, database_url
        kubeconfig = kubeconfig_with(api_server, *_ROLE_NAMES, roles_file=old_programs.roles)
        self.old, self.new = {}, {}
        versions = (("old", self.old, {"program": old_programs.berth}), ("new", self.new, {}))
        for version, services, settings in versions:
            (folder / version).mkdir()
            settings |= {"kubeconfig": kubeconfig, "database_url": database_url}
            for name in ORDER:
                nats_url = nats_server.url_for(name)
                services[name] = Service(name, folder / version, nats_url=nats_url, **settings)
        self.old_url, self.new_url = (
            f"http://127.0.0.1:{services['api'].port}" for services in (self.old, self.new)
        )

    def start(self, services):
        """Returns once each leads or stands by."""
        for service in services:
            self.enter_context(service)
        for service in services:
            wait_until(lambda s=service: _is_up(s.waits()), 120, f"{service.name} to start")

    def stop_old(self, name):
        """As Kubernetes stops a pod. Returns the exit status."""
        self.old[name].process.terminate()
        return self.old[name].process.wait(60)

    def apply_new_roles(self):
        for role in yaml.safe_load_all(ROLES.read_text()):
            if (name := role["metadata"]["name"]) in _ROLE_NAMES:
                path = f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{name}"
                self.kube.patch(path, {"rules": role["rules"]})
        wait_until(lambda: self._may("list") and self._may("update"), what="the new roles")

    def _may(self, verb):
        action = {"group": "resource.k8s.io", "resource": "resourceclaims", "verb": verb}
        review = {"spec": {"user": USER, "resourceAttributes": action}}
        answer = self.kube.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
        return answer["status"]["allowed"]


def _is_up(waits):
    return waits is not None and all("holds the lease" in each for each in waits)
