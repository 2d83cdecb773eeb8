# What Compose gives scheduling-core unless BERTH_CONFIG names another file: the defaults.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: berth
