# German accounts stay on the three nodes of pool "eu". Other accounts may be on any node.
apiVersion: ballast.dev/v1alpha1
kind: StorageCluster
metadata:
  name: world
spec:
  nodes: 3
  storage:
    size: 10Gi
  pools:
    - name: eu
      nodes: 3
---
apiVersion: ballast.dev/v1alpha1
kind: ShardZone
metadata:
  name: eu
spec:
  cluster: world
  shards: 1
  nodeSelector:
    ballast.dev/pool: eu
  ranges:
    - collection: accounts
      min: {region: "DE"} # inclusive
      max: {region: "DF"} # exclusive
---
apiVersion: ballast.dev/v1alpha1
kind: Collection
metadata:
  name: accounts
spec:
  cluster: world
  database: shop
  shardKey:
    - field: region
    - field: accountId
