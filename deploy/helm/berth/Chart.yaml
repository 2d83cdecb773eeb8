apiVersion: v2
name: berth
description: A Kubernetes scheduler that can say why
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
