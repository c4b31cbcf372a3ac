{{ if .Values.crds.install -}}
# Generated from crds/src by `UPDATE_CRDS=1 cargo test -p ballast-crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: collections.ballast.dev
spec:
  group: ballast.dev
  names:
    categories:
    - ballast
    kind: Collection
    plural: collections
    singular: collection
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .spec.database
      name: Database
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
        description: A MongoDB collection in a StorageCluster.
        properties:
          spec:
            description: A MongoDB collection.
            properties:
              changeTopic:
                description: >-
                  The Topic resource that gets one record for each change. Not with AnyReplica or
                  Replay.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              chunkSize:
                description: |-
                  A chunk splits when its documents pass this size: whole Mi, from 1Mi to 1Gi.
                  Default: 64Mi, or what clients have set.
                maxLength: 6
                pattern: ^(([1-9][0-9]{0,2}|10[01][0-9]|102[0-4])Mi|1Gi)$
                type: string
              cluster:
                description: >-
                  The StorageCluster, in this namespace, that holds the collection. Cannot be
                  changed.
                maxLength: 40
                minLength: 1
                type: string
              database:
                description: The MongoDB database. Cannot be changed.
                maxLength: 63
                minLength: 1
                type: string
              indexes:
                description: |-
                  The collection is Ready once these are built. One that is taken off the list is dropped.
                  Clients may add others.
                items:
                  description: An index of a collection.
                  properties:
                    expireAfterSeconds:
                      description: Deletes each document this long after the date in its indexed field.
                      format: int32
                      maximum: 2147483647.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                    keys:
                      description: The indexed fields, in order.
                      items:
                        description: One field of an index.
                        properties:
                          descending:
                            default: false
                            description: Whether large values come first.
                            type: boolean
                          field:
                            description: A dotted path, such as address.country.
                            maxLength: 255
                            minLength: 1
                            type: string
                          hashed:
                            default: false
                            description: Whether it holds the hash of the value, which serves only tests for equality.
                            type: boolean
                        required:
                        - field
                        type: object
                        x-kubernetes-validations:
                        - message: field must be a dotted path with no part that is empty or starts with '$'
                          rule: self.field.matches('^[^.$\\x00][^.\\x00]*([.][^.$\\x00][^.\\x00]*)*$')
                        - message: a hashed key cannot be descending
                          rule: "!(self.hashed && self.descending)"
                      maxItems: 32
                      minItems: 1
                      type: array
                    name:
                      description: "Default: the name that drivers would give it, such as email_1_createdAt_-1."
                      maxLength: 255
                      minLength: 1
                      nullable: true
                      type: string
                    partialFilterExpression:
                      description: "A filter as Extended JSON text, such as '{\"status\": \"open\"}'. Only documents that match it are indexed."
                      maxLength: 4096
                      minLength: 2
                      nullable: true
                      type: string
                    sparse:
                      default: false
                      description: Whether it leaves out documents that have none of its fields.
                      type: boolean
                    unique:
                      default: false
                      description: >-
                        Whether two documents may not have the same keys. In a sharded collection, the
                        keys must start with the shard key.
                      type: boolean
                  required:
                  - keys
                  type: object
                  x-kubernetes-validations:
                  - message: an index cannot be named '_id_' or '*'
                    rule: "!has(self.name) || !(self.name in ['_id_', '*'])"
                  - message: the index on _id always exists, and cannot be declared
                    rule: size(self.keys) > 1 || self.keys[0].field != '_id' || self.keys[0].hashed
                  - message: at most one of an index's keys can be hashed
                    rule: size(self.keys.filter(key, key.hashed)) <= 1
                  - message: a hashed index cannot be unique
                    rule: "!self.unique || !self.keys.exists(key, key.hashed)"
                  - message: an index cannot have both sparse and partialFilterExpression
                    rule: "!self.sparse || !has(self.partialFilterExpression)"
                  - message: expireAfterSeconds needs an index with one key, which is not _id
                    rule: "!has(self.expireAfterSeconds) || (size(self.keys) == 1 && self.keys[0].field != '_id')"
                maxItems: 63
                type: array
              name:
                description: "The name that drivers use, for names that Kubernetes does not allow. Default: metadata.name. Cannot be changed."
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              shardKey:
                description: |-
                  The fields, in order, that decide which shard holds a document. Without them, one shard holds all.
                  Can be set later, but not with a source or AnyReplica. Cannot be changed once set.
                items:
                  description: One field of a shard key.
                  properties:
                    field:
                      description: A dotted path, such as address.country.
                      maxLength: 255
                      minLength: 1
                      type: string
                    hashed:
                      default: false
                      description: >-
                        Whether documents are placed by the hash of the value, which spreads them
                        evenly, or by its order.
                      type: boolean
                  required:
                  - field
                  type: object
                  x-kubernetes-validations:
                  - message: field must be a dotted path with no part that is empty or starts with '$'
                    rule: self.field.matches('^[^.$\\x00][^.\\x00]*([.][^.$\\x00][^.\\x00]*)*$')
                maxItems: 32
                minItems: 1
                type: array
              source:
                description: |-
                  Keeps the collection equal to a topic that is passed through a pipeline. Clients cannot write to it.
                  Cannot be added or removed.
                nullable: true
                properties:
                  pipeline:
                    description: >-
                      A JSON array of stages that each look at one document. A change rebuilds the
                      collection beside the old one.
                    maxLength: 65536
                    nullable: true
                    type: string
                  recovery:
                    default: Replicas
                    description: |-
                      Replicas: stored like any collection. Replay: stored once, and a lost shard is recomputed from the topic.
                      Cannot be changed.
                    enum:
                    - Replicas
                    - Replay
                    type: string
                  topic:
                    description: The name of the Topic resource.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - topic
                type: object
                x-kubernetes-validations:
                - message: recovery cannot be changed
                  rule: self.recovery == oldSelf.recovery
              writes:
                description: |-
                  Leader: one replica of each shard takes the writes. AnyReplica: each does, also in a network partition, and
                  concurrent versions are merged. Cannot be changed.
                enum:
                - Leader
                - AnyReplica
                type: string
            required:
            - cluster
            - database
            type: object
            x-kubernetes-validations:
            - message: cluster cannot be changed
              rule: self.cluster == oldSelf.cluster
            - message: "name must be a MongoDB collection name: no '$' or NUL, and no '.' at the start"
              rule: "!has(self.name) || self.name.matches('^[^.$\\\\x00][^$\\\\x00]*$')"
            - message: "database must be a MongoDB database name: no space or NUL, and none of / \\ . \" $"
              rule: self.database.matches('^[^/. $\\x22\\x5c\\x00]+$')
            - message: the databases admin, config and local are reserved
              rule: "!(self.database in ['admin', 'config', 'local'])"
            - message: database cannot be changed
              rule: self.database == oldSelf.database
            - message: shardKey cannot be changed once it is set
              rule: "!has(oldSelf.shardKey) || (has(self.shardKey) && self.shardKey == oldSelf.shardKey)"
            - message: at most one field of shardKey can be hashed
              rule: "!has(self.shardKey) || size(self.shardKey.filter(key, key.hashed)) <= 1"
            - message: shardKey names a field twice
              rule: "!has(self.shardKey) || self.shardKey.all(a, self.shardKey.exists_one(b, a.field == b.field))"
            - message: a field of shardKey cannot lie inside another
              rule: "!has(self.shardKey) || self.shardKey.all(a, !self.shardKey.exists(b, b.field.startsWith(a.field + '.')))"
            - message: writes cannot be changed
              rule: >-
                (has(self.writes) && self.writes == 'AnyReplica') == (has(oldSelf.writes) &&
                oldSelf.writes == 'AnyReplica')
            - message: source cannot be added or removed
              rule: has(self.source) == has(oldSelf.source)
            - message: "a collection with a source takes no writes, so it cannot have writes: AnyReplica"
              rule: "!has(self.source) || !has(self.writes) || self.writes != 'AnyReplica'"
            - message: "changeTopic cannot go with writes: AnyReplica, since replicas see changes in different orders"
              rule: "!has(self.changeTopic) || !has(self.writes) || self.writes != 'AnyReplica'"
            - message: "changeTopic cannot go with recovery: Replay, since a rebuild would publish every change again"
              rule: "!has(self.changeTopic) || !has(self.source) || self.source.recovery != 'Replay'"
            - message: >-
                changeTopic cannot be the topic of source, since the collection would feed
                itself
              rule: "!has(self.changeTopic) || !has(self.source) || self.source.topic != self.changeTopic"
            - message: "an index cannot be unique with writes: AnyReplica, since two replicas could each accept the same key"
              rule: "!has(self.indexes) || !has(self.writes) || self.writes != 'AnyReplica' || !self.indexes.exists(it, it.unique)"
            - message: "shardKey cannot be added to a collection with a source or with writes: AnyReplica"
              rule: >-
                has(self.shardKey) == has(oldSelf.shardKey) || (!has(self.source) &&
                (!has(self.writes) || self.writes != 'AnyReplica'))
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
        title: Collection
        type: object
        x-kubernetes-validations:
        - message: <database>.<collection> has at most 255 characters
          rule: "size(self.spec.database) + size(has(self.spec.name) ? self.spec.name : self.metadata.name) < 255"
        - message: collection names that start with 'system.' are reserved
          rule: "!(has(self.spec.name) ? self.spec.name : self.metadata.name).startsWith('system.')"
        - message: spec.name cannot be changed
          rule: "(has(self.spec.name) ? self.spec.name : self.metadata.name) == (has(oldSelf.spec.name) ? oldSelf.spec.name : oldSelf.metadata.name)"
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
