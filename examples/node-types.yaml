# Machines that `berth plan add --node-types` may choose among.
apiVersion: v1
kind: Node
metadata:
  name: general-8
  labels: {pool: general}
  annotations: {berth.dev/price: "0.38"}
status:
  allocatable: {cpu: 8, memory: 32Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-8
  labels: {pool: gpu}
  annotations: {berth.dev/price: "21.5", berth.dev/limit: "2"}
status:
  allocatable: {cpu: 96, memory: 768Gi, pods: 110, nvidia.com/gpu: 8}
