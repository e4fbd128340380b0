{{- $labels := merge (include "sqs-bridge.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "sqs-bridge.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: sqs-bridge}
  namespaceSelector:
    {{- with .Values.watchNamespaces }}
    matchNames: {{ append . $.Release.Namespace | uniq | toJson }}
    {{- else }}
    any: true
    {{- end }}
  podMetricsEndpoints:
    - port: admin
      interval: {{ .Values.monitoring.podMonitor.interval }}
      # The controller's series carry each binding's namespace, not its own.
      honorLabels: true
{{- end }}
{{- if .Values.monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "sqs-bridge.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboards.enabled }}
{{- range $dashboard := list "fleet" "binding" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sqs-bridge.name" $ }}-dashboard-{{ $dashboard }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- merge (include "sqs-bridge.labels" $ | fromYaml) $.Values.monitoring.dashboards.labels | toYaml | nindent 4 }}
data:
  sqs-bridge-{{ $dashboard }}.json: {{ printf "files/dashboards/%s.json" $dashboard | $.Files.Get | quote }}
{{- end }}
{{- end }}
