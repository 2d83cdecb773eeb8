# A web tier spread over the zones, a GPU job, and a report that is too big for any node it may use.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: web}
      containers:
        - name: web
          image: web:1.10
          resources:
            requests: {cpu: 500m, memory: 1Gi}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: shop}
spec:
  template:
    spec:
      restartPolicy: Never
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: train
          image: train:2
          resources:
            limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Pod
metadata: {name: report, namespace: shop}
spec:
  containers:
    - name: report
      image: report:3
      resources:
        requests: {cpu: 12, memory: 4Gi}
