apiVersion: v1
kind: ServiceAccount
metadata:
  name: ballast-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ballast-operator
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
rules:
  - apiGroups: [ballast.dev]
    resources: [storageclusters, topics, collections]
    verbs: [get, list, watch]
  - apiGroups: [ballast.dev]
    resources: [shardzones]
    verbs: [list, watch]
  # Finalizers.
  - apiGroups: [ballast.dev]
    resources: [topics, collections]
    verbs: [patch]
  # Mirrors of the topics and collections that clients make.
  - apiGroups: [ballast.dev]
    resources: [topics, collections]
    verbs: [create, delete]
  - apiGroups: [ballast.dev]
    resources: [storageclusters/status, topics/status, collections/status, shardzones/status]
    verbs: [patch]
  # Only a Pod that has ended, has found no machine, or whose node has been removed, is deleted.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create]
  # Only the claim of a removed node that reported itself empty is deleted, or annotated if the node is wanted again.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, create, patch, delete]
  # The catalog.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, update]
  # Zones, and the labels that a ShardZone selects.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # A resource that goes with its namespace or its definition does not take its data along.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [topics.ballast.dev, collections.ballast.dev]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ballast-operator
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ballast-operator}
subjects:
  - {kind: ServiceAccount, name: ballast-operator, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ballast-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
rules:
  # RBAC cannot limit a create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ballast-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ballast-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ballast-operator}
subjects:
  - {kind: ServiceAccount, name: ballast-operator, namespace: {{ .Release.Namespace | quote }}}
