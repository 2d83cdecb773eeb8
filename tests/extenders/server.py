"""An HTTP extender on loopback. It shares no code with Berth."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.builders import PODS
from tests.rig import ApiError

HANG_UP = object()


class ExtenderServer(ThreadingHTTPServer):
    """`verbs[name]` takes a request, and gives JSON, bytes, a status, or HANG_UP."""

    def __init__(self, tls=None, port=0, **verbs):
        super().__init__(("127.0.0.1", port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}/x"
        self.verbs = verbs
        self.requests = []
        self.released = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def sent_to(self, verb):
        return [request for name, request in self.requests if name == verb]

    def slowly(self, answer):
        """A verb that answers only once `released` is set."""
        return lambda request: self.released.wait() and answer(request)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.headers["Content-Type"] == "application/json"
        verb = self.path.removeprefix("/x/")
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((verb, request))
        answer = self.server.verbs[verb](request)
        if answer is HANG_UP:
            return
        body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        with suppress(OSError):
            self.send_response(answer if isinstance(answer, int) else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def pass_all(request):
    return {"Nodes": request["Nodes"], "NodeNames": request["NodeNames"]}


def binding_through(kube):
    def bind(request):
        binding = {
            "metadata": {"name": request["PodName"], "uid": request["PodUID"]},
            "target": {"name": request["Node"]},
        }
        try:
            kube.create(f"{PODS}/{request['PodName']}/binding", binding)
        except ApiError as error:
            return {"Error": str(error)}
        return {"Error": ""}

    return bind


def write_config(path, *extenders, **fields):
    kind = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    path.write_text(json.dumps({**kind, "extenders": extenders, **fields}))
    return path
