{{/* Names are fixed: a namespace has one release. */}}
{{- define "ballast.selector" -}}
app.kubernetes.io/name: ballast
app.kubernetes.io/component: operator
{{- end }}

{{- define "ballast.labels" -}}
{{ include "ballast.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
{{- end }}

{{- define "ballast.image" -}}
{{- $tag := required "image.tag must not be empty" .Values.image.tag -}}
{{- if kindIs "float64" $tag -}}
{{- fail "image.tag was read as a number, which can change it: put it in quotes" -}}
{{- end -}}
{{ required "image.repository must not be empty" .Values.image.repository }}:{{ $tag }}
{{- end }}
