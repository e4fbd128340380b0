apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "sqs-bridge.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "sqs-bridge.labels" . | nindent 4 }}
    app.kubernetes.io/component: controller
spec:
  replicas: 1
  # Two versions side by side would undo each other's work. Messages flow without a controller.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: sqs-bridge
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
      app.kubernetes.io/component: controller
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
            - {{ printf "--poller-env=%s" (toJson .Values.pollers.env | replace "$" "$$") | quote }}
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
