# One image serves the operator and the agents. The default is the name that image/build gives it,
# so it must be loaded onto the nodes; or push it to your registry and name that here.
image:
  repository: localhost/ballast
  tag: dev
  pullPolicy: IfNotPresent
  # Names of Secrets. They must be in this namespace, and in that of each cluster.
  pullSecrets: []

# The namespaces to serve. With none, it serves all.
watchNamespaces: []

crds:
  # Turn it off in all releases but one.
  install: true

operator:
  # One is active and the others stand by. With 1, no leader is elected while that Pod is away.
  replicas: 2
  resources:
    requests:
      cpu: 100m
      memory: 64Mi
  log:
    level: info
    # Or text.
    format: json
  # As in a Pod. A StorageCluster's spec.pod has the same for its agents.
  affinity: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}

# Each switch is true, false, or auto: on where the Prometheus Operator's CRDs exist.
monitoring:
  podMonitors: auto
  rules: auto
  dashboard: auto
  # For a Prometheus that selects by label, such as `release: kube-prometheus-stack`.
  labels: {}
