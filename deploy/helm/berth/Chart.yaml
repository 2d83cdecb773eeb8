apiVersion: v2
name: berth
description: A Kubernetes scheduler that can say why
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
