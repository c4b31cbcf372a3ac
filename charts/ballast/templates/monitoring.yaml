{{/* Takes the chart's context, a switch under `monitoring`, and the kind that "auto" looks for. */}}
{{- define "ballast.monitors" -}}
{{- $top := index . 0 }}{{ $switch := toString (get $top.Values.monitoring (index . 1)) }}
{{- $isKnown := $top.Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" (index . 2)) }}
{{- if or (eq $switch "true") (and (eq $switch "auto") $isKnown) }}yes{{ end }}
{{- end }}

{{/* Takes the chart's context, a name and further labels. */}}
{{- define "ballast.monitoringMetadata" -}}
{{- $top := index . 0 -}}
name: {{ index . 1 }}
namespace: {{ quote $top.Release.Namespace }}
labels: {{ merge (dict) $top.Values.monitoring.labels (index . 2) (include "ballast.labels" $top | fromYaml) | toJson }}
{{- end }}

{{- if include "ballast.monitors" (list . "podMonitors" "PodMonitor") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "ballast.monitoringMetadata" (list . "ballast-operator" dict) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "ballast.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      scheme: https
      # Each Pod makes its own certificate when it starts.
      tlsConfig: {insecureSkipVerify: true}
      authorization:
        credentials: {name: ballast-metrics, key: token}
      # A cluster's series carry its own namespace, and not the operator's.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: ballast-operator}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "ballast.monitoringMetadata" (list . "ballast-agents" dict) | nindent 2 }}
spec:
  namespaceSelector:
    {{- with .Values.watchNamespaces }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: ballast
      app.kubernetes.io/component: agent
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {action: replace, targetLabel: job, replacement: ballast-agents}
        - {action: replace, targetLabel: storage_cluster, sourceLabels: [__meta_kubernetes_pod_label_ballast_dev_cluster]}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_name]}
{{- end }}

{{- if include "ballast.monitors" (list . "rules" "PrometheusRule") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "ballast.monitoringMetadata" (list . "ballast" dict) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if include "ballast.monitors" (list . "dashboard" "PodMonitor") }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ballast.monitoringMetadata" (list . "ballast-dashboard" (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  ballast.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
