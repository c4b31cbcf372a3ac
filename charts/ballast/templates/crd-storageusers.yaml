{{ if .Values.crds.install -}}
# Generated from crds/src by `UPDATE_CRDS=1 cargo test -p ballast-crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: storageusers.ballast.dev
spec:
  group: ballast.dev
  names:
    categories:
    - ballast
    kind: StorageUser
    plural: storageusers
    singular: storageuser
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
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
          One login for Kafka clients and MongoDB drivers. The Secret <cluster>-<name>
          says how to connect.
        properties:
          spec:
            description: One login for Kafka clients and MongoDB drivers.
            properties:
              cluster:
                description: >-
                  The StorageCluster, in this namespace, that the user logs in to. Cannot be
                  changed.
                maxLength: 40
                minLength: 1
                type: string
              grants:
                description: >-
                  What the user may do. Anything else is denied. A change takes effect on open
                  connections.
                items:
                  properties:
                    access:
                      description: Read, Write or Admin. Each includes those before it.
                      enum:
                      - Read
                      - Write
                      - Admin
                      type: string
                    cluster:
                      description: The cluster's settings, placement and statistics, but none of its data.
                      nullable: true
                      type: boolean
                    collection:
                      description: >-
                        Collections and views as database.collection, such as shop.orders or shop.*; or
                        * for all.
                      maxLength: 255
                      nullable: true
                      pattern: ^(\*|[^.]+\..+)$
                      type: string
                    group:
                      description: Consumer groups.
                      maxLength: 255
                      minLength: 1
                      nullable: true
                      type: string
                    topic:
                      description: Topics, by the name that clients use. Here and below, * stands for any text.
                      maxLength: 255
                      minLength: 1
                      nullable: true
                      type: string
                    transactionalId:
                      description: Producers' transactional ids.
                      maxLength: 255
                      minLength: 1
                      nullable: true
                      type: string
                  required:
                  - access
                  type: object
                  x-kubernetes-validations:
                  - message: "a grant has exactly one of topic, group, transactionalId, collection and cluster: true"
                    rule: "[has(self.topic), has(self.group), has(self.transactionalId), has(self.collection), has(self.cluster) && self.cluster].filter(it, it).size() == 1"
                maxItems: 128
                type: array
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
        title: StorageUser
        type: object
        x-kubernetes-validations:
        - message: "metadata.name is the login, and part of a Secret's name: use at most 63 lowercase letters, digits and '-'"
          rule: size(self.metadata.name) <= 63 && self.metadata.name.matches('^[-a-z0-9]+$')
        - message: every cluster already has the user admin
          rule: self.metadata.name != 'admin'
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
