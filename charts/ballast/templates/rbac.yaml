{{/* What the operator may do in a namespace that it serves. */}}
{{- define "ballast.workRules" -}}
- apiGroups: [ballast.dev]
  resources: [storageclusters, topics, collections]
  verbs: [get, list, watch]
- apiGroups: [ballast.dev]
  resources: [shardzones, storageusers]
  verbs: [list, watch]
# Finalizers, and mirrors of the topics and collections that clients make.
- apiGroups: [ballast.dev]
  resources: [topics, collections]
  verbs: [patch, create, delete]
- apiGroups: [ballast.dev]
  resources: [storageclusters/status, topics/status, collections/status, shardzones/status, storageusers/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods, services, persistentvolumeclaims]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, patch]
# The catalog, certificates and passwords. A user's Secret goes with its StorageUser, by garbage collection.
- apiGroups: [""]
  resources: [configmaps, secrets]
  verbs: [get, list, create, update]
# A resource that goes with its namespace does not take its data along.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
{{- end }}

{{/* What it reads outside any namespace. */}}
{{- define "ballast.sightRules" -}}
# Zones, addresses, and the labels that a ShardZone selects.
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
# Whether a volume can grow, and whether it is lost.
- apiGroups: [""]
  resources: [persistentvolumes]
  verbs: [get]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [get]
# A resource that goes with its definition does not take its data along.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [topics.ballast.dev, collections.ballast.dev]
  verbs: [get]
{{- end }}

{{/* What it may do in its own namespace. RBAC cannot limit a create to one name. */}}
{{- define "ballast.homeRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [ballast-operator]
  verbs: [get, update]
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [ballast-metrics]
  verbs: [get]
{{- end }}

{{/* Takes the chart's context, the rules' name, and a namespace, which is empty for the whole of Kubernetes. */}}
{{- define "ballast.grant" -}}
{{- $top := index . 0 }}{{ $rules := index . 1 }}{{ $namespace := index . 2 }}
{{- $name := printf "ballast-%s-%s" $rules $top.Release.Namespace }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- range $object := list $kind (print $kind "Binding") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $object }}
metadata:
  name: {{ quote $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "ballast.labels" $top | nindent 4 }}
{{- if eq $object $kind }}
rules:
  {{- include (printf "ballast.%sRules" $rules) $top | nindent 2 }}
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: ballast-operator, namespace: {{ quote $top.Release.Namespace }}}
{{- end }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ballast-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
{{- include "ballast.grant" (list . "home" .Release.Namespace) }}
{{- include "ballast.grant" (list . "sight" "") }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- include "ballast.grant" (list $ "work" .) }}
{{- end }}
