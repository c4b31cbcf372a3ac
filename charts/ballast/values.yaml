# One image serves the operator and the agents. The default is the name that image/build gives it,
# so it must be loaded onto the nodes; or push it to your registry and name that here.
image:
  repository: localhost/ballast
  tag: dev
  pullPolicy: IfNotPresent

operator:
  # One is active and the others stand by. With 1, no leader is elected while that Pod is away.
  replicas: 2
  resources:
    requests:
      cpu: 100m
      memory: 64Mi
