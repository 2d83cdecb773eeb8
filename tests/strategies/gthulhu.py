"""Clients that behave as three generations of Gthulhu do. They share no code with the agent."""

import http.client
import json
import time

COUNTERS = [
    "usersched_last_run_at",
    "nr_queued",
    "nr_scheduled",
    "nr_running",
    "nr_online_cpus",
    "nr_user_dispatches",
    "nr_kernel_dispatches",
    "nr_cancel_dispatches",
    "nr_bounce_dispatches",
    "nr_failed_dispatches",
    "nr_sched_congested",
]


class Gthulhu044:
    priority_type = bool

    def __init__(self, port, public_key_file):
        self.table = {}
        self.token, self.renew_at = None, 0
        self._port = port
        self._public_key = public_key_file.read_text()

    def take_token(self, answer):
        self.token, self.renew_at = answer["token"], time.time() + 23 * 3600

    def poll(self):
        """Whether the table was replaced. A refusal does not make it renew its token."""
        status, answer = self.call("GET", "/api/v1/scheduling/strategies")
        entries = answer.get("scheduling")
        if status != 200 or not answer["success"] or entries is None:
            return False
        if any(type(entry["priority"]) is not self.priority_type for entry in entries):
            return False
        self.table = {each["pid"]: (each["priority"], each["execution_time"]) for each in entries}
        return True

    def post_metrics(self, counters):
        return self.call("POST", "/api/v1/metrics", counters)[0] == 200

    def call(self, method, path, body=None):
        if time.time() >= self.renew_at:
            status, answer = self._send(
                "POST", "/api/v1/auth/token", {"public_key": self._public_key}
            )
            assert status == 200 and answer["success"], answer
            self.take_token(answer)
        return self._send(method, path, body, Authorization=f"Bearer {self.token}")

    def _send(self, method, path, body, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=30)
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()


class Gthulhu050(Gthulhu044):
    def take_token(self, answer):
        self.token, self.renew_at = answer["data"]["token"], answer["data"]["expired_at"]


class Gthulhu060(Gthulhu050):
    priority_type = int
