{{ if .Values.crds.install -}}
# Generated from crds/src by `UPDATE_CRDS=1 cargo test -p ballast-crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: topics.ballast.dev
spec:
  group: ballast.dev
  names:
    categories:
    - ballast
    kind: Topic
    plural: topics
    singular: topic
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .spec.partitions
      name: Partitions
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
        description: A Kafka topic in a StorageCluster.
        properties:
          spec:
            description: A Kafka topic.
            properties:
              cluster:
                description: The StorageCluster, in this namespace, that holds the topic. Cannot be changed.
                maxLength: 40
                minLength: 1
                type: string
              config:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: |-
                  Kafka's topic settings, such as retention.ms. One that is not supported makes Ready false.
                  Kafka clients may change those that are not listed.
                maxProperties: 64
                type: object
              name:
                description: "The name that clients use, for names that Kubernetes does not allow. Default: metadata.name. Cannot be changed."
                maxLength: 249
                minLength: 1
                nullable: true
                type: string
              partitions:
                default: 1
                description: The number of partitions. It can grow but not shrink.
                format: uint32
                maximum: 10000.0
                minimum: 1.0
                type: integer
              replication:
                description: >-
                  How each partition is copied. What is not set here comes from the
                  StorageCluster.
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
            required:
            - cluster
            type: object
            x-kubernetes-validations:
            - message: cluster cannot be changed
              rule: self.cluster == oldSelf.cluster
            - message: "name must be a Kafka topic name: ASCII letters, digits, '.', '_' and '-', and neither '.' nor '..'"
              rule: "!has(self.name) || (self.name.matches('^[a-zA-Z0-9._-]+$') && !(self.name in ['.', '..']))"
            - message: name is that of one of Kafka's internal topics
              rule: "!has(self.name) || !(self.name in ['__consumer_offsets', '__transaction_state', '__share_group_state', '__cluster_metadata'])"
            - message: partitions cannot be reduced
              rule: self.partitions >= oldSelf.partitions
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
        title: Topic
        type: object
        x-kubernetes-validations:
        - message: "a Kafka topic's name has at most 249 characters: shorten metadata.name or set spec.name"
          rule: has(self.spec.name) || size(self.metadata.name) <= 249
        - message: spec.name cannot be changed
          rule: "(has(self.spec.name) ? self.spec.name : self.metadata.name) == (has(oldSelf.spec.name) ? oldSelf.spec.name : oldSelf.metadata.name)"
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
