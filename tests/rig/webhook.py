"""Admission that gets in the way of one namespace's writes, on a real kube-apiserver.

    with Webhook(folder, kube) as webhook:
        lift = webhook.down("shop", BINDING, POD_DELETE)
        ...
        lift()

Each way of interfering is in force when its call returns, and so is its lifting.
"""

import base64
import json
import socket
import ssl
import threading
import uuid
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.rig.certificates import self_signed
from tests.rig.kube import ApiError
from tests.rig.waiting import wait_until

_ADMISSION = "/apis/admissionregistration.k8s.io/v1"


def _rule(resource, *operations, group=""):
    return {
        "apiGroups": [group],
        "apiVersions": ["v1"],
        "resources": [resource],
        "operations": operations,
    }


BINDING = _rule("pods/binding", "CREATE")
POD_DELETE = _rule("pods", "DELETE")
POD_UPDATE = _rule("pods", "UPDATE")
POD_STATUS = _rule("pods/status", "UPDATE")
EVENTS = _rule("events", "CREATE", "UPDATE", group="events.k8s.io")
PVC_UPDATE = _rule("persistentvolumeclaims", "UPDATE")
CLAIM_STATUS = _rule("resourceclaims/status", "UPDATE", group="resource.k8s.io")
EVERY_WRITE = (BINDING, POD_DELETE, POD_UPDATE, POD_STATUS, EVENTS, PVC_UPDATE)
# A dry run of this shows whether the API server has loaded a configuration.
_PROBE = _rule("configmaps", "CREATE")


class Webhook:
    """A validating webhook with `failurePolicy: Fail`. `calls` counts reviews by namespace."""

    def __init__(self, folder, kube):
        folder.mkdir(parents=True, exist_ok=True)
        self.calls = Counter()
        self._kube = kube
        self._certificate, self._key = self_signed(folder, "webhook")
        self._behaviours = {}
        self._lifted = {}

    def __enter__(self):
        self._server = _Server(self._certificate, self._key, self._review)
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        # Bound but not listening: it refuses connections, and nobody else can take the port.
        self._closed = socket.socket()
        self._closed.bind(("127.0.0.1", 0))
        return self

    def __exit__(self, *_):
        """What was not lifted is then a webhook that is down."""
        for lifted in self._lifted.values():
            lifted.set()
        self._server.shutdown()
        self._server.server_close()
        self._closed.close()

    def down(self, namespace, *writes):
        """The API server answers 500, `failed calling webhook`, at once."""
        return self._register(namespace, writes, self._closed.getsockname()[1])

    def deny(self, namespace, *writes, message="not allowed here", code=403, only=None):
        """`only` is the name of the one object to deny."""
        answer = {"allowed": False, "status": {"code": code, "message": message}}
        return self._register(namespace, writes, answer=answer, only=only)

    def slow(self, namespace, *writes, delay_s=None, timeout_s=30):
        """Allows each write after `delay_s`, or else when lifted.

        After `timeout_s`, which is at most 30, the API server gives up and answers 500.
        """
        return self._register(namespace, writes, delay_s=delay_s, timeout_s=timeout_s)

    def _register(
        self, namespace, writes, port=None, answer=None, delay_s=0, timeout_s=30, only=None
    ):
        name, own_port = f"rig-{uuid.uuid4().hex[:8]}", self._server.server_port
        self._lifted[name] = threading.Event()
        self._behaviours[name] = (delay_s, answer or {"allowed": True})
        hooks = [
            self._hook(f"{namespace}.rig.test", port or own_port, name, writes)
            | {"timeoutSeconds": timeout_s}
            | {
                "matchConditions": [{"name": "only", "expression": f"request.name == '{only}'"}]
                * bool(only)
            }
            | {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}},
            self._hook("rig.probe.test", own_port, "probe", [_PROBE])
            | {"objectSelector": {"matchLabels": {"probe": name}}},
        ]
        objects = {"validatingwebhookconfigurations": {"webhooks": hooks}}
        return _enforce(self._kube, name, objects, self._lifted[name].set)

    def _hook(self, name, port, path, rules):
        return {
            "name": name,
            "clientConfig": {
                "url": f"https://127.0.0.1:{port}/{path}",
                "caBundle": base64.b64encode(self._certificate.read_bytes()).decode(),
            },
            "rules": rules,
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }

    def _review(self, name, request):
        if name == "probe":
            return {"allowed": False}
        self.calls[request.get("namespace", "")] += 1
        delay_s, answer = self._behaviours[name]
        self._lifted[name].wait(delay_s)
        return answer


def deny_by_policy(kube, namespace, *writes, message="not allowed here"):
    """A ValidatingAdmissionPolicy, which needs no server. Returns what lifts it."""
    name = f"rig-{uuid.uuid4().hex[:8]}"
    chosen = (
        f"request.resource.resource == 'configmaps' ? request.name == '{name}'"
        f" : has(request.namespace) && request.namespace == '{namespace}'"
    )
    policy = {
        "matchConstraints": {"resourceRules": [*writes, _PROBE]},
        "matchConditions": [{"name": "chosen", "expression": chosen}],
        "validations": [{"expression": "false", "message": message}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    objects = {
        "validatingadmissionpolicies": {"spec": policy},
        "validatingadmissionpolicybindings": {"spec": binding},
    }
    return _enforce(kube, name, objects)


def _enforce(kube, name, objects, on_lifted=lambda: None):
    def is_in_force():
        probe = {"metadata": {"name": name, "labels": {"probe": name}}}
        try:
            kube.create("/api/v1/namespaces/default/configmaps?dryRun=All", probe)
        except ApiError as error:
            return "denied" in str(error)
        return False

    def lift():
        for resource in objects:
            kube.delete(f"{_ADMISSION}/{resource}/{name}")
        wait_until(lambda: not is_in_force(), what=f"{name} to be lifted")
        on_lifted()

    for resource, body in objects.items():
        kube.create(f"{_ADMISSION}/{resource}", {"metadata": {"name": name}, **body})
    wait_until(is_in_force, what=f"{name} to be in force")
    return lift


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, certificate, key, review):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.review = review
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(OSError):  # The API server hangs up when it has waited long enough.
            super().handle()

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        answer = self.server.review(self.path[1:].partition("?")[0], request)
        body = json.dumps(review | {"response": {"uid": request["uid"], **answer}}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
