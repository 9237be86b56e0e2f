{{- if .Values.keda.enabled -}}
{{- $keda := .Values.keda -}}
{{- $name := include "supervisor.name" . -}}
{{- if not $keda.backlog }}{{ fail "keda.backlog is empty; give a queue and its backlog for each replica, such as {orders: 500}" }}{{ end -}}
{{- if gt (int64 $keda.minReplicas) (int64 $keda.maxReplicas) }}{{ fail "keda.minReplicas is above keda.maxReplicas" }}{{ end -}}
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "supervisor.metadata" . | nindent 2 }}
spec:
  secretTargetRef:
    - parameter: host
      name: {{ required "keda.urlSecret.name is empty; name a Secret that holds the broker's URL" $keda.urlSecret.name | quote }}
      key: {{ quote $keda.urlSecret.key }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "supervisor.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ quote $name }}}
  minReplicaCount: {{ int64 $keda.minReplicas }}
  maxReplicaCount: {{ int64 $keda.maxReplicas }}
  triggers:
    {{- range $id, $backlog := $keda.backlog }}
    {{- $queue := include "supervisor.queue" (dict "config" $.Values.config "id" $id) | fromJson }}
    {{- if contains "${" (cat $queue.name $queue.vhost) }}
    {{- fail (printf "keda.backlog names %q, whose name or vhost has a variable that KEDA cannot read; write it out" $id) }}
    {{- end }}
    - type: rabbitmq
      authenticationRef: {name: {{ quote $name }}}
      metadata:
        protocol: amqp
        mode: QueueLength
        queueName: {{ quote $queue.name }}
        {{- with $queue.vhost }}
        vhostName: {{ quote . }}
        {{- end }}
        {{- /* Helm holds numbers as floats, and would print a million as 1e+06. */}}
        value: {{ int64 $backlog | quote }}
    {{- /* A trigger on a lane would fail until the first flood has made it. The supervisor's backlog includes the lanes. */}}
    {{- if $queue.fairBy }}
    - type: metrics-api
      metadata:
        url: {{ printf "http://%s.%s.svc:8080/api/v1/queues?queue=%s" $name $.Release.Namespace (urlquery $queue.id) | quote }}
        valueLocation: queues.0.backlog
        targetValue: {{ int64 $backlog | quote }}
    {{- end }}
    {{- end }}
{{- end }}
