# One login for both protocols, for the cluster of quickstart.yaml. The Secret demo-checkout says how to connect.
apiVersion: ballast.dev/v1alpha1
kind: StorageUser
metadata:
  name: checkout
spec:
  cluster: demo
  grants:
    - {topic: orders, access: Write}
    - {group: "checkout-*", access: Read}
    - {transactionalId: "checkout-*", access: Write}
    - {collection: "shop.*", access: Write}
