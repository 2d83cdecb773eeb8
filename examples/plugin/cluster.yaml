# Three generations of one machine, and a pod.
apiVersion: v1
kind: Node
metadata:
  name: old
  labels: {example.com/generation: "2"}
status:
  allocatable: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: recent
  labels: {example.com/generation: "3"}
status:
  allocatable: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: new
  labels: {example.com/generation: "4"}
status:
  allocatable: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers:
    - {name: web, image: web}
