apiVersion: apps/v1
kind: Deployment
metadata:
  name: ballast-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ballast.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "ballast.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ballast.labels" . | nindent 8 }}
        {{- with .Values.operator.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.operator.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- range $field := list "affinity" "nodeSelector" "priorityClassName" }}
      {{- with get $.Values.operator $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      serviceAccountName: ballast-operator
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        # A standby beside the active operator would die with it. Unlike required anti-affinity,
        # this rule is met when only one node can take Pods.
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "ballast.selector" . | nindent 14 }}
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "ballast.selector" . | nindent 14 }}
      # After a node is lost, there is a standby again well before the default five minutes.
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        {{- range .Values.operator.tolerations }}
        - {{ toJson . }}
        {{- end }}
      containers:
        - name: operator
          image: {{ include "ballast.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy | quote }}
          args:
            - operator
            - {{ printf "--agent-image=%s" (include "ballast.image" .) | quote }}
            - {{ printf "--agent-pull-policy=%s" .Values.image.pullPolicy | quote }}
            {{- range .Values.image.pullSecrets }}
            - {{ printf "--agent-pull-secret=%s" . | quote }}
            {{- end }}
            {{- range .Values.watchNamespaces }}
            - {{ printf "--watch-namespace=%s" . | quote }}
            {{- end }}
          env:
            - {name: BALLAST_LOG, value: {{ quote .Values.operator.log.level }}}
            - {name: BALLAST_LOG_FORMAT, value: {{ quote .Values.operator.log.format }}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: http, containerPort: 7401}
          # Ready once it has listed all that it watches; an API outage later does not undo that.
          readinessProbe:
            httpGet: {path: /ready, port: http, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            {{- toYaml .Values.operator.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
