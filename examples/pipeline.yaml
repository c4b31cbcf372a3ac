# Orders flow through a topic into a collection of the paid ones, with no connector.
#   ballast dev -f examples/pipeline.yaml
#   python examples/pipeline.py
apiVersion: ballast.dev/v1alpha1
kind: StorageCluster
metadata:
  name: demo
spec:
  nodes: 3
  storage:
    size: 10Gi
---
apiVersion: ballast.dev/v1alpha1
kind: Collection
metadata:
  name: orders
spec:
  cluster: demo
  database: shop
  shardKey: [{field: _id, hashed: true}]
  changeTopic: order-changes
---
apiVersion: ballast.dev/v1alpha1
kind: Topic
metadata:
  name: order-changes
spec:
  cluster: demo
  partitions: 6
  config:
    cleanup.policy: compact # Keeps each order's latest change, which is all that a replay needs.
---
apiVersion: ballast.dev/v1alpha1
kind: Collection
metadata:
  name: paid-orders
spec:
  cluster: demo
  database: shop
  name: paidOrders
  shardKey: [{field: _id, hashed: true}]
  indexes:
    - keys: [{field: customer}]
  source:
    topic: order-changes
    recovery: Replay
    # An order that is deleted or no longer paid fails the $match, and so leaves the collection.
    pipeline: |
      [{"$match": {"fullDocument.status": "paid"}},
       {"$replaceWith": "$fullDocument"},
       {"$project": {"customer": 1, "total": {"$sum": "$prices"}}}]
