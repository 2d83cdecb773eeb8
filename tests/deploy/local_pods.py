"""Stands in for a kubelet: runs an installed workload's container as a local process.

Its arguments, environment, mounted files and service account come from the API server. Only paths
and addresses are rewritten.
"""

import base64
import json
import re

import yaml

from berth_cli.local import programs
from berth_cli.local.child import Child
from berth_cli.local.network import LOOPBACK, free_port, greets_with
from tests.rig.services import Service

CORE = "/api/v1/namespaces/berth"
APPS = "/apis/apps/v1/namespaces/berth"


class LocalPod:
    def __init__(self, api_server, workload, folder, addresses):
        self._api_server, self._kube = api_server, api_server.client
        self.spec = self._kube.get(f"{APPS}/{workload}")["spec"]["template"]["spec"]
        (self.container,) = self.spec["containers"]
        self.folder = folder / self.container["name"]
        self.folder.mkdir()
        self._rewrites = addresses | self._mount_volumes()

    def local(self, text):
        for old, new in self._rewrites.items():
            text = text.replace(old, new)
        return text

    def environment(self):
        values = {}
        for entry in self.container["env"]:
            source = entry.get("valueFrom", {})
            if reference := source.get("secretKeyRef"):
                value = secret(self._kube, reference["name"])[reference["key"]]
            elif source:
                value = "local-0"
            else:
                value = re.sub(r"\$\((\w+)\)", lambda name: values[name[1]], entry.get("value", ""))
            values[entry["name"]] = self.local(value)
        return values

    def kubeconfig(self):
        account = f"{CORE}/serviceaccounts/{self.spec['serviceAccountName']}"
        config = yaml.safe_load(self._api_server.kubeconfig.read_text())
        token = self._kube.create(f"{account}/token", {"spec": {}})["status"]["token"]
        config["users"][0]["user"] = {"token": token}
        path = self.folder / "kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def _mount_volumes(self):
        volumes = {volume["name"]: volume for volume in self.spec["volumes"]}
        places = {}
        for mount in self.container["volumeMounts"]:
            volume, place = volumes.get(mount["name"], {}), self.folder / mount["name"]
            if "emptyDir" not in volume:
                places[mount["mountPath"]] = str(place)
                place.mkdir()
        places = dict(sorted(places.items(), reverse=True))
        for name, volume in volumes.items():
            for file, text in self._files(volume).items():
                (self.folder / name / file).write_text(text)
        return places

    def _files(self, volume):
        if "configMap" in volume:
            return self._kube.get(f"{CORE}/configmaps/{volume['configMap']['name']}")["data"]
        if "secret" not in volume:
            return {}
        files = secret(self._kube, volume["secret"]["secretName"])
        keys = [item["key"] for item in volume["secret"].get("items", [])] or files
        return {key: files[key] for key in keys}


def secret(kube, name):
    data = kube.get(f"{CORE}/secrets/{name}")["data"]
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


def service_of(pod):
    verb, name = pod.container["args"]
    assert verb == "run"
    service = Service(name, pod.folder, kubeconfig=pod.kubeconfig())
    service._environment.update(pod.environment())
    return service


class BundledNats(Child):
    def __init__(self, api_server, folder):
        self.port = free_port()
        pod = LocalPod(api_server, "statefulsets/berth-nats", folder, {})
        self.store_dir = pod.folder / "data"
        _, flag, config = pod.container["command"]
        file = pod.folder / "config" / "nats.conf"
        text = file.read_text().replace("http: 8222", "")
        # Debian 12's server is 2.9, which rejects that key.
        file.write_text(re.sub(".*sync_interval.*", "", _paths_rewritten(text, pod)))
        address = ["--addr", LOOPBACK, "--port", str(self.port)]
        command = [
            programs.find("nats-server"),
            flag,
            pod.folder / "config" / config.split("/")[-1],
        ]
        super().__init__("nats", [*command, *address], pod.folder, environment=pod.environment())

    def is_ready(self):
        return greets_with(self.port, b"INFO")


def _paths_rewritten(text, pod):
    return text.replace("/data", str(pod.folder / "data")).replace(
        "/etc/nats-tls", str(pod.folder / "tls")
    )
