apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "sqs-bridge.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "sqs-bridge.labels" . | nindent 4 }}
    app.kubernetes.io/component: controller
spec:
  replicas: {{ .Values.controller.replicas }}
  selector: {{- include "sqs-bridge.controllerSelector" . | nindent 4 }}
  template:
    metadata:
      labels:
        {{- include "sqs-bridge.labels" . | nindent 8 }}
        app.kubernetes.io/component: controller
      {{- with .Values.controller.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "sqs-bridge.name" . }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values.controller $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {{- include "sqs-bridge.controllerSelector" . | nindent 12 }}
      containers:
        - name: controller
          image: {{ include "sqs-bridge.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - controller
            - --log-format=json
            - {{ printf "--log-level=%s" .Values.controller.logLevel | quote }}
            - {{ printf "--poller-image=%s" (include "sqs-bridge.image" .) | quote }}
            - --endpoints-role={{ include "sqs-bridge.name" . }}-endpoints
            - --poller-image-pull-policy={{ .Values.image.pullPolicy }}
            - {{ printf "--poller-env=%s" (include "sqs-bridge.pollerEnv" . | replace "$" "$$") | quote }}
            - {{ printf "--poller-defaults=%s" (include "sqs-bridge.pollerDefaults" . | replace "$" "$$") | quote }}
            - --lease={{ include "sqs-bridge.name" . }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespaces={{ . }}
            {{- end }}
            {{- range .Values.image.pullSecrets }}
            - --poller-image-pull-secret={{ . }}
            {{- end }}
            {{- if .Values.pollers.allowNodeRole }}
            - --allow-node-role
            {{- end }}
          ports:
            - name: admin
              containerPort: 9090
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.controller.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
{{- if gt (int .Values.controller.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "sqs-bridge.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sqs-bridge.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {{- include "sqs-bridge.controllerSelector" . | nindent 4 }}
{{- end }}
