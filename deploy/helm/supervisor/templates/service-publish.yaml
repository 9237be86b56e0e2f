{{- if .Values.config.publish -}}
{{- $metadata := include "supervisor.metadata" . | fromYaml -}}
# For POST /publish/. Unlike the other two, it leads only to pods that are ready.
apiVersion: v1
kind: Service
metadata:
  {{- set $metadata "name" (include "supervisor.publishName" .) | toYaml | nindent 2 }}
spec:
  selector:
    {{- include "supervisor.selector" . | nindent 4 }}
  ports:
    # Not named http, or a ServiceMonitor would scrape each pod twice.
    - {name: http-publish, port: 8080, targetPort: http}
{{- end }}
