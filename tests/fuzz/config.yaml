# As many different fields as will go together.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
percentageOfNodesToScore: 50
podInitialBackoffSeconds: 2
podMaxBackoffSeconds: 20
leaderElection: {leaderElect: true, leaseDuration: 15s}
profiles:
  - schedulerName: berth
    percentageOfNodesToScore: 10
    plugins:
      multiPoint: {enabled: [{name: NodeAffinity, weight: 3}]}
      score: {disabled: [{name: ImageLocality}], enabled: [{name: NodeResourcesFit, weight: 2}]}
    pluginConfig:
      - name: NodeResourcesFit
        args:
          ignoredResources: [example.com/a]
          ignoredResourceGroups: [example.org]
          scoringStrategy:
            type: RequestedToCapacityRatio
            resources: [{name: cpu, weight: 2}]
            requestedToCapacityRatio:
              shape: [{utilization: 0, score: 0}, {utilization: 100, score: 10}]
      - name: NodeResourcesBalancedAllocation
        args: {resources: [{name: cpu, weight: 1}, {name: memory, weight: 1}]}
      - name: InterPodAffinity
        args: {hardPodAffinityWeight: 5, ignorePreferredTermsOfExistingPods: true}
      - name: PodTopologySpread
        args:
          defaultingType: List
          defaultConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}]
      - name: NodeAffinity
        args:
          addedAffinity:
            preferredDuringSchedulingIgnoredDuringExecution:
              - {weight: 5, preference: {matchExpressions: [{key: a, operator: Gt, values: ["1"]}]}}
      - name: DefaultPreemption
        args: {minCandidateNodesPercentage: 10, minCandidateNodesAbsolute: 100}
      - name: VolumeBinding
        args: {bindTimeoutSeconds: 60}
extenders:
  # Read, and never called.
  - urlPrefix: https://extender.invalid:8443/scheduler
    filterVerb: filter
    prioritizeVerb: prioritize
    weight: 2
    httpTimeout: 1m5s
    enableHTTPS: true
    tlsConfig: {insecure: true, serverName: extender}
    managedResources: [{name: example.com/b, ignoredByScheduler: true}]
