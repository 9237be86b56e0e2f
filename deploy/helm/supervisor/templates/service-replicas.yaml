{{- $metadata := include "supervisor.metadata" . | fromYaml -}}
# Its name has an address for each pod, for commands with --all.
apiVersion: v1
kind: Service
metadata:
  {{- set $metadata "name" (include "supervisor.replicasName" .) | toYaml | nindent 2 }}
spec:
  clusterIP: None
  # A pod that is not ready now must not miss a local pause.
  publishNotReadyAddresses: true
  selector:
    {{- include "supervisor.selector" . | nindent 4 }}
  ports:
    # Not named http, or a ServiceMonitor would scrape each pod twice.
    - {name: http-replica, port: {{ include "supervisor.port" . }}, targetPort: http}
