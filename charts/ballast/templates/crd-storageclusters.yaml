{{ if .Values.crds.install -}}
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
    - jsonPath: .status.endpoint
      name: Endpoint
      priority: 1
      type: string
    - jsonPath: .status.image
      name: Image
      priority: 1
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
              external:
                description: A Service for each node, through which clients outside Kubernetes connect.
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations of the Services, in whose values {pod} stands for the Pod's name.
                    type: object
                  host:
                    description: |-
                      The name that outside clients are given for each node, in which {pod} stands for its Pod's.
                      Default: the load balancer's address, or for NodePort that of the Pod's machine.
                    maxLength: 190
                    minLength: 1
                    nullable: true
                    pattern: ^([-.a-z0-9]|\{pod\})+$
                    type: string
                  sourceRanges:
                    description: "The only CIDR ranges from which a load balancer lets clients in. Default: any."
                    items:
                      type: string
                    maxItems: 64
                    type: array
                  type:
                    description: "The type of each node's Service: NodePort or LoadBalancer."
                    enum:
                    - NodePort
                    - LoadBalancer
                    type: string
                required:
                - type
                type: object
                x-kubernetes-validations:
                - message: "sourceRanges needs type: LoadBalancer"
                  rule: "!has(self.sourceRanges) || self.type == 'LoadBalancer'"
              image:
                description: "The agents' image. A change rolls one node at a time. Default: the operator's."
                maxLength: 512
                minLength: 1
                nullable: true
                type: string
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
              keepDeletedFor:
                description: |-
                  How long `ballast undelete` can bring a deleted topic or collection back, unless a disk needs the room.
                  0s erases at once. Default: 24h.
                maxLength: 20
                minLength: 2
                pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,5}s)?$
                type: string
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
              paused:
                description: >-
                  Holds back rollouts, scaling, moves and replacements. Failover, users and
                  certificates go on.
                type: boolean
              pod:
                description: What to add to each Pod. A change rolls one node at a time.
                nullable: true
                properties:
                  affinity:
                    description: As in a Pod. Without a podAntiAffinity here, the Pods prefer different machines.
                    properties:
                      nodeAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  format: int32
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            properties:
                              nodeSelectorTerms:
                                items:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations of the Pods.
                    type: object
                  imagePullSecrets:
                    description: As in a Pod.
                    items:
                      properties:
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  labels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    description: Further labels of the Pods. Claims never get them.
                    maxProperties: 32
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: As in a Pod.
                    type: object
                  priorityClassName:
                    description: As in a Pod.
                    maxLength: 253
                    nullable: true
                    type: string
                  tolerations:
                    description: As in a Pod.
                    items:
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          format: int64
                          type: integer
                        value:
                          type: string
                      type: object
                    type: array
                type: object
                x-kubernetes-validations:
                - message: >-
                    the operator sets the labels ballast.dev/* and app.kubernetes.io/name,
                    component and managed-by
                  rule: "!has(self.labels) || self.labels.all(key, !key.startsWith('ballast.dev/') && !(key in ['app.kubernetes.io/name', 'app.kubernetes.io/component', 'app.kubernetes.io/managed-by']))"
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
                    pod:
                      description: What to add to each Pod, in the place of the cluster's.
                      nullable: true
                      properties:
                        affinity:
                          description: As in a Pod. Without a podAntiAffinity here, the Pods prefer different machines.
                          properties:
                            nodeAffinity:
                              properties:
                                preferredDuringSchedulingIgnoredDuringExecution:
                                  items:
                                    properties:
                                      preference:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchFields:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                        type: object
                                      weight:
                                        format: int32
                                        type: integer
                                    required:
                                    - preference
                                    - weight
                                    type: object
                                  type: array
                                requiredDuringSchedulingIgnoredDuringExecution:
                                  properties:
                                    nodeSelectorTerms:
                                      items:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchFields:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                        type: object
                                      type: array
                                  required:
                                  - nodeSelectorTerms
                                  type: object
                              type: object
                            podAffinity:
                              properties:
                                preferredDuringSchedulingIgnoredDuringExecution:
                                  items:
                                    properties:
                                      podAffinityTerm:
                                        properties:
                                          labelSelector:
                                            properties:
                                              matchExpressions:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      items:
                                                        type: string
                                                      type: array
                                                  required:
                                                  - key
                                                  - operator
                                                  type: object
                                                type: array
                                              matchLabels:
                                                additionalProperties:
                                                  type: string
                                                type: object
                                            type: object
                                          matchLabelKeys:
                                            items:
                                              type: string
                                            type: array
                                          mismatchLabelKeys:
                                            items:
                                              type: string
                                            type: array
                                          namespaceSelector:
                                            properties:
                                              matchExpressions:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      items:
                                                        type: string
                                                      type: array
                                                  required:
                                                  - key
                                                  - operator
                                                  type: object
                                                type: array
                                              matchLabels:
                                                additionalProperties:
                                                  type: string
                                                type: object
                                            type: object
                                          namespaces:
                                            items:
                                              type: string
                                            type: array
                                          topologyKey:
                                            type: string
                                        required:
                                        - topologyKey
                                        type: object
                                      weight:
                                        format: int32
                                        type: integer
                                    required:
                                    - podAffinityTerm
                                    - weight
                                    type: object
                                  type: array
                                requiredDuringSchedulingIgnoredDuringExecution:
                                  items:
                                    properties:
                                      labelSelector:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchLabels:
                                            additionalProperties:
                                              type: string
                                            type: object
                                        type: object
                                      matchLabelKeys:
                                        items:
                                          type: string
                                        type: array
                                      mismatchLabelKeys:
                                        items:
                                          type: string
                                        type: array
                                      namespaceSelector:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchLabels:
                                            additionalProperties:
                                              type: string
                                            type: object
                                        type: object
                                      namespaces:
                                        items:
                                          type: string
                                        type: array
                                      topologyKey:
                                        type: string
                                    required:
                                    - topologyKey
                                    type: object
                                  type: array
                              type: object
                            podAntiAffinity:
                              properties:
                                preferredDuringSchedulingIgnoredDuringExecution:
                                  items:
                                    properties:
                                      podAffinityTerm:
                                        properties:
                                          labelSelector:
                                            properties:
                                              matchExpressions:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      items:
                                                        type: string
                                                      type: array
                                                  required:
                                                  - key
                                                  - operator
                                                  type: object
                                                type: array
                                              matchLabels:
                                                additionalProperties:
                                                  type: string
                                                type: object
                                            type: object
                                          matchLabelKeys:
                                            items:
                                              type: string
                                            type: array
                                          mismatchLabelKeys:
                                            items:
                                              type: string
                                            type: array
                                          namespaceSelector:
                                            properties:
                                              matchExpressions:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      items:
                                                        type: string
                                                      type: array
                                                  required:
                                                  - key
                                                  - operator
                                                  type: object
                                                type: array
                                              matchLabels:
                                                additionalProperties:
                                                  type: string
                                                type: object
                                            type: object
                                          namespaces:
                                            items:
                                              type: string
                                            type: array
                                          topologyKey:
                                            type: string
                                        required:
                                        - topologyKey
                                        type: object
                                      weight:
                                        format: int32
                                        type: integer
                                    required:
                                    - podAffinityTerm
                                    - weight
                                    type: object
                                  type: array
                                requiredDuringSchedulingIgnoredDuringExecution:
                                  items:
                                    properties:
                                      labelSelector:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchLabels:
                                            additionalProperties:
                                              type: string
                                            type: object
                                        type: object
                                      matchLabelKeys:
                                        items:
                                          type: string
                                        type: array
                                      mismatchLabelKeys:
                                        items:
                                          type: string
                                        type: array
                                      namespaceSelector:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchLabels:
                                            additionalProperties:
                                              type: string
                                            type: object
                                        type: object
                                      namespaces:
                                        items:
                                          type: string
                                        type: array
                                      topologyKey:
                                        type: string
                                    required:
                                    - topologyKey
                                    type: object
                                  type: array
                              type: object
                          type: object
                        annotations:
                          additionalProperties:
                            type: string
                          description: Annotations of the Pods.
                          type: object
                        imagePullSecrets:
                          description: As in a Pod.
                          items:
                            properties:
                              name:
                                type: string
                            required:
                            - name
                            type: object
                          type: array
                        labels:
                          additionalProperties:
                            maxLength: 63
                            type: string
                          description: Further labels of the Pods. Claims never get them.
                          maxProperties: 32
                          type: object
                        nodeSelector:
                          additionalProperties:
                            type: string
                          description: As in a Pod.
                          type: object
                        priorityClassName:
                          description: As in a Pod.
                          maxLength: 253
                          nullable: true
                          type: string
                        tolerations:
                          description: As in a Pod.
                          items:
                            properties:
                              effect:
                                type: string
                              key:
                                type: string
                              operator:
                                type: string
                              tolerationSeconds:
                                format: int64
                                type: integer
                              value:
                                type: string
                            type: object
                          type: array
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          the operator sets the labels ballast.dev/* and app.kubernetes.io/name,
                          component and managed-by
                        rule: "!has(self.labels) || self.labels.all(key, !key.startsWith('ballast.dev/') && !(key in ['app.kubernetes.io/name', 'app.kubernetes.io/component', 'app.kubernetes.io/managed-by']))"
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
              security:
                description: >-
                  TLS and login. Both are on by default on Kubernetes; under `ballast dev`, only
                  if this is set.
                nullable: true
                properties:
                  authentication:
                    description: "Whether clients must log in, as admin or as a StorageUser. Default: true."
                    nullable: true
                    type: boolean
                  authoritySecret:
                    description: "A Secret with a CA in tls.crt and tls.key, which then signs all certificates. Default: the operator's own CA."
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  certificateLifetime:
                    description: "How long the certificates that the operator issues are valid. They are renewed after two thirds. Default: 2160h."
                    maxLength: 20
                    minLength: 2
                    pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,5}s)?$
                    type: string
                  certificateSecret:
                    description: |-
                      A Secret with the certificate that clients are shown in tls.crt and tls.key, and its CA in ca.crt.
                      Default: one that the operator issues.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  tls:
                    description: "Whether clients must use TLS. On Kubernetes, agents and operator use mutual TLS either way. Default: true."
                    nullable: true
                    type: boolean
                type: object
                x-kubernetes-validations:
                - message: "certificateSecret has no use with tls: false"
                  rule: "!has(self.certificateSecret) || !has(self.tls) || self.tls"
                - message: certificateLifetime must be at least 10s
                  rule: "!has(self.certificateLifetime) || duration(self.certificateLifetime) >= duration('10s')"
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
                description: >-
                  Each node's volume. A larger size grows the existing ones, and another class
                  applies to those made later.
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
              zoneLabel:
                description: |-
                  The label of Kubernetes nodes that names their zone or rack. Pods and copies are spread over its values.
                  Default: topology.kubernetes.io/zone.
                maxLength: 317
                nullable: true
                pattern: >-
                  ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                type: string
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
{{- end }}
