"""KubeVirt's resources on an API server. As in KubeVirt, an instance has no status subresource."""

from tests.rig import ApiError, wait_until

VMIS = "/apis/kubevirt.io/v1/namespaces/default/virtualmachineinstances"
KUBEVIRTS = "/apis/kubevirt.io/v1/namespaces/default/kubevirts"


def define(kube, kind):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "kubevirt.io",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    definition = {"metadata": {"name": f"{plural}.kubevirt.io"}, "spec": spec}
    kube.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)

    def served():
        try:
            listed = kube.get("/apis/kubevirt.io/v1")["resources"]
            return plural in [each["name"] for each in listed] and kube.get(
                f"/apis/kubevirt.io/v1/{plural}"
            )
        except ApiError:
            return False

    wait_until(served)
