# Generated from crds/src by `UPDATE_CRDS=1 cargo test -p ballast-crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: storageclusters.ballast.dev
spec:
  group: ballast.dev
  names:
    categories:
    - ballast
    kind: StorageCluster
    plural: storageclusters
    singular: storagecluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Balanced")].status
      name: Balanced
      type: string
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
          A set of nodes that serves Topics to Kafka clients and Collections to MongoDB
          drivers.
        properties:
          spec:
            description: >-
              A set of nodes that serves Topics to Kafka clients and Collections to MongoDB
              drivers.
            properties:
              balancer:
                description: How data is moved among nodes and shards.
                properties:
                  bandwidth:
                    description: "The bytes a second that one node copies for moves. Default: 200Mi."
                    maxLength: 20
                    minimum: 1000000.0
                    nullable: true
                    pattern: >-
                      ^(([1-9][0-9]*(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)[MGTP]i?|[1-9][0-9]{3,}(k|Ki)|[1-9][0-9]{6,})$
                    x-kubernetes-int-or-string: true
                  enabled:
                    description: "Whether data moves to even out bytes and load. Scaling in, zones and repairs move it anyway. Default: true."
                    nullable: true
                    type: boolean
                type: object
              kafka:
                description: How the nodes serve Kafka clients.
                properties:
                  config:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: >-
                      Kafka's broker settings, such as auto.create.topics.enable. One that is not
                      supported makes Ready false.
                    maxProperties: 64
                    type: object
                type: object
              mongodb:
                description: How the nodes serve MongoDB drivers.
                properties:
                  config:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: >-
                      MongoDB's server parameters, such as ttlMonitorSleepSecs. One that is not
                      supported makes Ready false.
                    maxProperties: 64
                    type: object
                type: object
              nodes:
                description: >-
                  The number of nodes in the pool named "default". Each is one Pod with one
                  volume.
                format: uint32
                maximum: 1000.0
                minimum: 1.0
                type: integer
              pools:
                description: Further nodes, labelled ballast.dev/pool=<name>.
                items:
                  description: Nodes that are alike.
                  properties:
                    name:
                      description: The pool's Pods are named <cluster>-<name>-<number>.
                      maxLength: 18
                      minLength: 1
                      type: string
                    nodes:
                      description: The number of nodes in this pool.
                      format: uint32
                      maximum: 1000.0
                      minimum: 1.0
                      type: integer
                    resources:
                      description: "Each node's CPU and memory. Default: the cluster's."
                      nullable: true
                      properties:
                        limits:
                          description: The most that a node may use.
                          nullable: true
                          properties:
                            cpu:
                              description: Cores, such as 2 or 500m.
                              maxLength: 20
                              minimum: 0.0
                              nullable: true
                              pattern: ^[0-9]+(\.[0-9]+|m)?$
                              x-kubernetes-int-or-string: true
                            memory:
                              description: Bytes, such as 1Gi.
                              maxLength: 20
                              minimum: 1000000.0
                              nullable: true
                              pattern: >-
                                ^(([1-9][0-9]*(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)[MGTP]i?|[1-9][0-9]{3,}(k|Ki)|[1-9][0-9]{6,})$
                              x-kubernetes-int-or-string: true
                          type: object
                        requests:
                          description: What the scheduler reserves for a node.
                          nullable: true
                          properties:
                            cpu:
                              description: Cores, such as 2 or 500m.
                              maxLength: 20
                              minimum: 0.0
                              nullable: true
                              pattern: ^[0-9]+(\.[0-9]+|m)?$
                              x-kubernetes-int-or-string: true
                            memory:
                              description: Bytes, such as 1Gi.
                              maxLength: 20
                              minimum: 1000000.0
                              nullable: true
                              pattern: >-
                                ^(([1-9][0-9]*(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)[MGTP]i?|[1-9][0-9]{3,}(k|Ki)|[1-9][0-9]{6,})$
                              x-kubernetes-int-or-string: true
                          type: object
                      type: object
                    storage:
                      description: "Each node's volume. Default: the cluster's."
                      nullable: true
                      properties:
                        size:
                          description: The size of the claim, such as 100Gi.
                          maxLength: 20
                          minimum: 1000000.0
                          pattern: >-
                            ^(([1-9][0-9]*(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)[MGTP]i?|[1-9][0-9]{3,}(k|Ki)|[1-9][0-9]{6,})$
                          x-kubernetes-int-or-string: true
                        storageClassName:
                          description: "The claim's StorageClass. Default: the cluster's, or else the default class of Kubernetes."
                          maxLength: 253
                          nullable: true
                          type: string
                      required:
                      - size
                      type: object
                  required:
                  - name
                  - nodes
                  type: object
                  x-kubernetes-validations:
                  - message: "a pool's name is part of Pod names: use lowercase letters, digits and '-', starting with a letter"
                    rule: self.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
                  - message: the pool named default is the one that spec.nodes sets
                    rule: self.name != 'default'
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              replaceLostNodeAfter:
                description: "How long a node may be down before its replicas are rebuilt on others, such as 90s or 1h30m. Default: 5m."
                maxLength: 20
                minLength: 2
                nullable: true
                pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,5}s)?$
                type: string
              replication:
                description: |-
                  How shards are copied, and the defaults for Topics: 3 replicas, minInSync 2 and Disk unless set here.
                  Both counts are capped by the number of nodes.
                properties:
                  durability:
                    description: "When a copy counts: Disk, once it is synced; Replicated, once it is in the page cache."
                    enum:
                    - Disk
                    - Replicated
                    - null
                    nullable: true
                    type: string
                  minInSync:
                    description: >-
                      The fewest copies that hold a write before it is acknowledged. A majority of
                      the voters always does.
                    format: uint8
                    maximum: 9.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  replicas:
                    description: The number of copies, each on another node.
                    format: uint8
                    maximum: 9.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: minInSync cannot be above replicas
                  rule: "!has(self.replicas) || !has(self.minInSync) || self.minInSync <= self.replicas"
              resources:
                description: >-
                  Each node's CPU and memory. Caches and buffers size themselves from the memory
                  limit.
                nullable: true
                properties:
                  limits:
                    description: The most that a node may use.
                    nullable: true
                    properties:
                      cpu:
                        description: Cores, such as 2 or 500m.
                        maxLength: 20
                        minimum: 0.0
                        nullable: true
                        pattern: ^[0-9]+(\.[0-9]+|m)?$
                        x-kubernetes-int-or-string: true
                      memory:
                        description: Bytes, such as 1Gi.
                        maxLength: 20
                        minimum: 1000000.0
                        nullable: true
                        pattern: >-
                          ^(([1-9][0-9]*(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)[MGTP]i?|[1-9][0-9]{3,}(k|Ki)|[1-9][0-9]{6,})$
                        x-kubernetes-int-or-string: true
                    type: object
                  requests:
                    description: What the scheduler reserves for a node.
                    nullable: true
                    properties:
                      cpu:
                        description: Cores, such as 2 or 500m.
                        maxLength: 20
                        minimum: 0.0
                        nullable: true
                        pattern: ^[0-9]+(\.[0-9]+|m)?$
                        x-kubernetes-int-or-string: true
                      memory:
                        description: Bytes, such as 1Gi.
                        maxLength: 20
                        minimum: 1000000.0
                        nullable: true
                        pattern: >-
                          ^(([1-9][0-9]*(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)[MGTP]i?|[1-9][0-9]{3,}(k|Ki)|[1-9][0-9]{6,})$
                        x-kubernetes-int-or-string: true
                    type: object
                type: object
              shards:
                description: "The number of shards outside every ShardZone. Default: one for each node of the default pool."
                format: uint32
                maximum: 1000.0
                minimum: 1.0
                nullable: true
                type: integer
              storage:
                default:
                  size: 10Gi
                description: Each node's volume. A change applies to volumes made after it.
                properties:
                  size:
                    description: The size of the claim, such as 100Gi.
                    maxLength: 20
                    minimum: 1000000.0
                    pattern: >-
                      ^(([1-9][0-9]*(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)[MGTP]i?|[1-9][0-9]{3,}(k|Ki)|[1-9][0-9]{6,})$
                    x-kubernetes-int-or-string: true
                  storageClassName:
                    description: "The claim's StorageClass. Default: the cluster's, or else the default class of Kubernetes."
                    maxLength: 253
                    nullable: true
                    type: string
                required:
                - size
                type: object
            required:
            - nodes
            type: object
            x-kubernetes-validations:
            - message: minInSync cannot be above replicas, which defaults to 3
              rule: "!has(self.replication) || has(self.replication.replicas) || !has(self.replication.minInSync) || self.replication.minInSync <= 3"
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
        title: StorageCluster
        type: object
        x-kubernetes-validations:
        - message: "metadata.name names Pods and Services: use at most 40 lowercase letters, digits and '-', starting with a letter"
          rule: >-
            size(self.metadata.name) <= 40 &&
            self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.nodes
        statusReplicasPath: .status.nodes
      status: {}
