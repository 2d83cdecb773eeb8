"""The filters' reasons that other code has to recognise. The words are kube-scheduler's."""

UNSELECTED = "node(s) didn't match Pod's node affinity/selector"
TOO_SKEWED = "node(s) didn't match pod topology spread constraints"
FAR = "node(s) didn't match pod affinity rules"
AVOIDS = "node(s) didn't match pod anti-affinity rules"
REPELLED = "node(s) didn't satisfy existing pods anti-affinity rules"
NO_DISK = "node(s) had no available disk"
NO_CAPACITY = "node(s) did not have enough free storage"
