# Failover needs an operator, so a drain takes the second only once the first is ready again.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ballast-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "ballast.selector" . | nindent 6 }}
