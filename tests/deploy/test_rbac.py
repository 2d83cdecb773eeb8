"""Three places say what Berth may do: the chart, deploy/rbac.yaml and `berth doctor`."""

from functools import cache
from itertools import product

import pytest
import yaml

from berth_cli.doctor.rbac import PERMISSIONS
from tests.deploy.chart import ROOT, HelmError, install, render

pytestmark = pytest.mark.server

ROLES = "/apis/rbac.authorization.k8s.io/v1/clusterroles"


def plain_roles():
    return list(yaml.safe_load_all((ROOT / "deploy" / "rbac.yaml").read_text()))


def chart_roles(**values):
    return [
        item for (kind, _), item in render(bind=True, **values).items() if kind == "ClusterRole"
    ]


@cache
def fullest_chart_roles():
    agents = {"topologyScanner": {"enabled": True}, "strategyAgent": {"enabled": True}}
    config = {"extenders": [{"urlPrefix": "http://extender", "bindVerb": "bind"}]}
    return chart_roles(config=config, volcanoStatus=True, **agents) + chart_roles(
        usage={"source": "kubelet"}
    )


def granted(roles):
    return {
        right
        for role in roles
        for rule in role["rules"]
        for right in product(
            rule["verbs"], rule["resources"], rule["apiGroups"], rule.get("resourceNames", [""])
        )
    }


def test_the_plain_roles_grant_what_the_chart_can_and_no_more():
    assert granted(plain_roles()) == granted(fullest_chart_roles())


def test_doctor_asks_for_what_the_chart_grants_each_service():
    roles = {role["metadata"]["name"]: role for role in chart_roles(tscLabels="observe")}
    for service, needs in PERMISSIONS.items():
        asked = {(each.verb, each.resource, each.group, each.name) for each in needs}
        assert asked == granted([roles[f"berth-{service}"]]), service


def test_only_the_callers_roles_are_in_both_and_those_are_alike():
    plain, chart = (
        {role["metadata"]["name"]: role["rules"] for role in roles}
        for roles in (plain_roles(), fullest_chart_roles())
    )
    assert plain.keys() & chart.keys() == {"berth-reader", "berth-feed-editor"}
    assert all(plain[name] == chart[name] for name in plain.keys() & chart.keys())


def test_the_chart_installs_beside_the_plain_roles_and_makes_those_that_are_missing(api_server):
    kube = api_server.client
    for role in plain_roles():
        if role["metadata"]["name"] != "berth-feed-editor":
            kube.create(ROLES, role)
    with pytest.raises(HelmError, match="does not serve MutatingAdmissionPolicy"):
        install(api_server, bind=True, optIn={"enabled": True})
    for _ in ("install", "upgrade"):
        install(api_server)
        assert "labels" not in kube.get(f"{ROLES}/berth-reader")["metadata"]
        made = kube.get(f"{ROLES}/berth-feed-editor")["metadata"]
        assert made["labels"]["app.kubernetes.io/managed-by"] == "Helm"
