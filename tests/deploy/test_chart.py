"""What the chart renders, with no server."""

import pytest

from tests.deploy.chart import CHART, ROOT, HelmError, render

EVERYTHING = {
    "bind": True,
    "topologyScanner": {"enabled": True},
    "strategyAgent": {"enabled": True},
}


def pods(objects):
    return {
        name: item["spec"]["template"]["spec"]
        for (kind, name), item in objects.items()
        if kind in ("Deployment", "StatefulSet", "DaemonSet")
    }


def test_by_default_it_has_no_binder_and_no_right_to_change_the_cluster():
    objects = render()
    assert "berth-binder" not in pods(objects)
    granted = {
        (resource, verb)
        for kind, name in objects
        if kind == "ClusterRoleBinding"
        for rule in objects["ClusterRole", name]["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    writes = {pair for pair in granted if pair[1] not in ("get", "list", "watch")}
    assert writes == {("tokenreviews", "create"), ("subjectaccessreviews", "create")}


def test_every_pod_is_confined_probed_and_placed_by_another_scheduler():
    for name, spec in pods(render(**EVERYTHING)).items():
        (container,) = spec["containers"]
        assert (spec["schedulerName"], spec["enableServiceLinks"]) == ("default-scheduler", False)
        assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        assert "readinessProbe" in container
        assert spec["securityContext"].get("runAsNonRoot") or name == "berth-topology-scanner"


def test_each_replicated_service_has_a_disruption_budget():
    objects = render(bind=True, services={"api": {"replicas": 1}})
    deployments = {name for kind, name in objects if kind == "Deployment"}
    budgets = {name for kind, name in objects if kind == "PodDisruptionBudget"}
    assert budgets == deployments - {"berth-api"}


def test_a_policy_with_no_peers_lets_nobody_in_whoever_may_scrape_the_others():
    objects = render(networkPolicy={"apiFrom": []})
    assert "ingress" not in objects["NetworkPolicy", "berth-api"]["spec"]


def test_with_an_extender_the_binder_may_read_the_node_that_it_sends():
    config = {"extenders": [{"urlPrefix": "http://extender", "bindVerb": "bind"}]}
    rules = render(bind=True, config=config)["ClusterRole", "berth-binder"]["rules"]
    assert {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]} in rules


def test_nats_servers_find_every_peer_and_clients_only_a_ready_one():
    objects = render(nats={"replicas": 3})
    peers = objects["StatefulSet", "berth-nats"]["spec"]["serviceName"]
    routes = pods(objects)["berth-nats"]["containers"][0]["env"][-1]["value"]
    assert f"@berth-nats-2.{peers}.berth.svc:6222" in routes
    assert objects["Service", peers]["spec"]["publishNotReadyAddresses"]
    assert "publishNotReadyAddresses" not in objects["Service", "berth-nats"]["spec"]


def test_your_own_servers_replace_the_bundled_ones():
    objects = render(
        existingSecret="mine",
        nats={"url": "tls://nats.example:4222"},
        postgres={"url": "postgresql://berth@db.example/berth", "tlsSecret": "authority"},
    )
    assert not {kind for kind, _ in objects} & {"StatefulSet", "Secret"}
    entries = pods(objects)["berth-recorder"]["containers"][0]["env"]
    env = {entry["name"]: entry.get("value") for entry in entries}
    assert env["BERTH_NATS_URL"] == "tls://recorder:$(NATS_PASSWORD)@nats.example:4222"
    assert env["PGSSLMODE"] == "verify-full"


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"bnid": True}, "bnid"),
        ({"bind": "yes"}, "bind"),
        ({"services": {"core": {}}}, "core"),
        ({"retention": "a month"}, "retention"),
        ({"postgres": {"url": "postgresql://berth:secret@db/berth"}}, "postgres[./]url"),
        ({"postgres": {"url": "postgresql://db/berth?password=secret"}}, "postgres[./]url"),
        ({"usage": {"source": "prometheus"}}, "prometheusUrl"),
        ({"nats": {"url": "nats://elsewhere:4222"}}, "existingSecret"),
        ({"bind": True, "schedulerName": "berth"}, "cannot place its own pods"),
        (
            {"bind": True, "config": {"profiles": [{"schedulerName": "default-scheduler"}]}},
            "cannot place its own pods",
        ),
    ],
)
def test_bad_values_are_refused_by_name(values, named):
    with pytest.raises(HelmError, match=named):
        render(**values)


def test_its_nats_accounts_are_those_of_berth_up():
    original = ROOT / "services" / "berth_cli" / "local" / "nats-accounts.conf"
    assert (CHART / "files" / original.name).read_text() == original.read_text()
