{{ if .Values.crds.install -}}
# Generated from crds/src by `UPDATE_CRDS=1 cargo test -p ballast-crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: shardzones.ballast.dev
spec:
  group: ballast.dev
  names:
    categories:
    - ballast
    kind: ShardZone
    plural: shardzones
    singular: shardzone
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .spec.shards
      name: Shards
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Applied")].status
      name: Applied
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Shards whose replicas all stay on chosen nodes, and the key ranges of
          Collections that they hold.
        properties:
          spec:
            description: Shards on chosen nodes, and the key ranges that they hold.
            properties:
              cluster:
                description: >-
                  The StorageCluster, in this namespace, that the zone belongs to. Cannot be
                  changed.
                maxLength: 40
                minLength: 1
                type: string
              nodeSelector:
                additionalProperties:
                  maxLength: 63
                  type: string
                description: |-
                  Labels that a node must have to hold the zone's shards: ballast.dev/pool, or those of its Kubernetes node.
                  Default: every node.
                maxProperties: 32
                type: object
              ranges:
                description: The key ranges that the zone holds. Keys move when the ranges change.
                items:
                  description: A range of one collection's shard key.
                  properties:
                    collection:
                      description: The metadata.name of a Collection.
                      maxLength: 253
                      minLength: 1
                      type: string
                    max:
                      description: The exclusive upper bound, written like min.
                      maxProperties: 32
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    min:
                      description: |-
                        The inclusive lower bound: shard key fields with Extended JSON values. An omitted field is MinKey.
                        A hashed field takes a hash, which is a 64-bit integer.
                      maxProperties: 32
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - collection
                  - max
                  - min
                  type: object
                maxItems: 256
                type: array
              shards:
                default: 1
                description: The number of shards in the zone, named <zone>-0, <zone>-1 and so on.
                format: uint32
                maximum: 1000.0
                minimum: 1.0
                type: integer
            required:
            - cluster
            type: object
            x-kubernetes-validations:
            - message: cluster cannot be changed
              rule: self.cluster == oldSelf.cluster
          status:
            description: What the operator last saw.
            nullable: true
            properties:
              conditions:
                description: |-
                  Ready: clients can use it now. Applied: all of the spec is in effect.
                  Balanced, on a StorageCluster: every replica is a caught-up voter, and no move is due.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              endpoint:
                description: "On a StorageCluster: the name of the Service that clients start from."
                nullable: true
                type: string
              image:
                description: "On a StorageCluster: the last image that all its nodes ran."
                nullable: true
                type: string
              nodes:
                description: "On a StorageCluster: the nodes of the default pool that have joined and not yet left."
                format: int32
                nullable: true
                type: integer
              observedGeneration:
                description: The metadata.generation that this status describes.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: ShardZone
        type: object
        x-kubernetes-validations:
        - message: "metadata.name names the zone's shards: use at most 63 characters, and not 'shard'"
          rule: size(self.metadata.name) <= 63 && self.metadata.name != 'shard'
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
