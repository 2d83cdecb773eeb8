# Three nodes of mixed frequency and four virtual machines. Try:
#   berth vm examples/vms.yaml
#   berth simulate examples/vms.yaml
apiVersion: v1
kind: Node
metadata:
  name: a
  labels:
    pool: old
    kubevirt.io/schedulable: "true"
    cpu-timer.node.kubevirt.io/tsc-frequency: "2000000000"
    cpu-timer.node.kubevirt.io/tsc-scalable: "false"
status:
  allocatable: {cpu: "16", memory: 64Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: b
  labels:
    pool: fast
    kubevirt.io/schedulable: "true"
    cpu-timer.node.kubevirt.io/tsc-frequency: "2600000000"
    cpu-timer.node.kubevirt.io/tsc-scalable: "false"
status:
  allocatable: {cpu: "16", memory: 64Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: c
  labels:
    pool: new
    kubevirt.io/schedulable: "true"
    cpu-timer.node.kubevirt.io/tsc-frequency: "3000000000"
    cpu-timer.node.kubevirt.io/tsc-scalable: "true"
status:
  allocatable: {cpu: "16", memory: 64Gi, pods: "110"}
---
# It runs on a, at a's frequency, which c can slow down to.
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata: {name: windows, namespace: office}
spec:
  domain:
    cpu: {cores: 4}
    memory: {guest: 8Gi}
    features: {hyperv: {reenlightenment: {}}}
    devices: {}
status:
  phase: Running
  nodeName: a
  topologyHints: {tscFrequency: 2000000000}
---
# It will get the cluster's lowest frequency, which the one node in its pool cannot run.
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata: {name: trading, namespace: office}
spec:
  runStrategy: Always
  template:
    spec:
      nodeSelector: {pool: fast}
      domain:
        cpu: {cores: 2, features: [{name: invtsc, policy: require}]}
        memory: {guest: 4Gi}
        devices: {}
---
# No other node is as fast as the one that it started on.
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata: {name: database, namespace: office}
spec:
  domain:
    cpu: {cores: 8, features: [{name: invtsc, policy: force}]}
    memory: {guest: 16Gi}
    devices: {}
status:
  phase: Running
  nodeName: c
  topologyHints: {tscFrequency: 3000000000}
---
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata: {name: linux, namespace: office}
spec:
  domain:
    memory: {guest: 2Gi}
    devices: {}
