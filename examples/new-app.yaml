# A small Deployment, to try with `berth fit` and `berth simulate`.
apiVersion: apps/v1
kind: Deployment
metadata: {name: reviews, namespace: shop}
spec:
  replicas: 3
  selector:
    matchLabels: {app: reviews}
  template:
    metadata:
      labels: {app: reviews}
    spec:
      schedulerName: berth
      containers:
        - name: reviews
          image: reviews:1
          resources:
            requests: {cpu: 500m, memory: 512Mi}
