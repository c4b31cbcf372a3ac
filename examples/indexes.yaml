# A collection with declared indexes, for the cluster of quickstart.yaml. Drivers may add others.
apiVersion: ballast.dev/v1alpha1
kind: Collection
metadata:
  name: sessions
spec:
  cluster: demo
  database: shop
  shardKey:
    - field: token
  indexes:
    - keys: [{field: token}]
      unique: true
    - keys: [{field: customer}, {field: startedAt, descending: true}]
      partialFilterExpression: '{"isOpen": true}'
    - name: expiry
      keys: [{field: lastSeenAt}]
      expireAfterSeconds: 86400
