apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - plugins:
      multiPoint:
        enabled:
          - {name: NewestHardware, weight: 2}
    pluginConfig:
      - name: NewestHardware
        args: {oldestGeneration: 3}
