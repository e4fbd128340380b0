{{- $labels := merge (include "sqs-bridge.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor.enabled }}
{{- $own := dict "suffix" "" "label" "app.kubernetes.io/name" "value" "sqs-bridge" "port" "admin" }}
{{- $hosts := dict "suffix" "-hosts" "label" "sqsbridge.io/host" "value" "true" "port" "http" }}
{{- range $pods := list $own $hosts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "sqs-bridge.name" $ }}{{ $pods.suffix }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{ dict $pods.label $pods.value | toJson }}
  namespaceSelector:
    {{- with $.Values.watchNamespaces }}
    matchNames: {{ append . $.Release.Namespace | uniq | toJson }}
    {{- else }}
    any: true
    {{- end }}
  podMetricsEndpoints:
    - port: {{ $pods.port }}
      interval: {{ $.Values.monitoring.podMonitor.interval }}
      # The controller's series carry each binding's namespace, not its own. A function's pod may not name another.
      honorLabels: {{ eq $pods.port "admin" }}
{{- end }}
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
