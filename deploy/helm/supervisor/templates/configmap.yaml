{{- if not (or .Values.config.queues .Values.config.publish) }}
{{- fail "config.queues is empty; list at least one queue with a name and a handler.url" }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "supervisor.metadata" . | nindent 2 }}
data:
  supervisor.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
