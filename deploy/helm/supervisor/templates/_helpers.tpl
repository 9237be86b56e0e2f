{{- define "supervisor.name" -}}
{{- $name := ternary .Release.Name (printf "%s-supervisor" .Release.Name) (contains "supervisor" .Release.Name) -}}
{{- /* KEDA names its autoscaler keda-hpa-NAME, in at most 63 characters. */ -}}
{{- $name | replace "." "-" | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "supervisor.replicasName" -}}
{{- include "supervisor.name" . }}-replicas
{{- end -}}

{{- define "supervisor.publishName" -}}
{{- include "supervisor.name" . }}-publish
{{- end -}}

{{/* Seconds for which a pod that is to stop still takes publishes, while it leaves its Service. Kubernetes can sleep from 1.30 on. */}}
{{- define "supervisor.preStopSleep" -}}
{{- if and .Values.config.publish (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}5{{ end -}}
{{- end -}}

{{- define "supervisor.selector" -}}
app.kubernetes.io/name: amqp-supervisor
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "supervisor.metadata" -}}
name: {{ include "supervisor.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "supervisor.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "supervisor.port" -}}
{{- $listen := (.Values.config.http | default dict).listen | default ":8080" | toString -}}
{{- if not (regexMatch `^(|0\.0\.0\.0|\[::\]):[1-9][0-9]*$` $listen) -}}
{{- fail "config.http.listen must be an address that the kubelet's probes can reach; write one such as :8080" -}}
{{- end -}}
{{- splitList ":" $listen | last -}}
{{- end -}}

{{/* shutdown_timeout in whole seconds, plus 5. Only Helm's date functions can read "1m30s". */}}
{{- define "supervisor.gracePeriod" -}}
{{- $timeout := .Values.config.shutdown_timeout | default "25s" | toString -}}
{{- if not (regexMatch `^([0-9.]+(ms|s|m|h))+$` $timeout) -}}
{{- fail "config.shutdown_timeout sets the pod's grace period, so it must be a plain duration; write one such as 25s" -}}
{{- end -}}
{{- mustToDate "2006-01-02Z07:00" "1970-01-01Z" | mustDateModify $timeout | unixEpoch | add 5 -}}
{{- end -}}

{{/* Changes with the keys that a reload cannot apply, and with no others. */}}
{{- define "supervisor.restartChecksum" -}}
{{- $config := .Values.config -}}
{{- list $config.broker ($config.http | default dict).listen ($config.log | default dict).format $config.memory_limit | toJson | sha256sum -}}
{{- end -}}

{{/*
The name, vhost, full id and fair_by of the queue with an id, as JSON. The URLs' virtual host may be in a Secret,
so a bare name also stands for the only queue of that name.
*/}}
{{- define "supervisor.queue" -}}
{{- $defaults := .config.defaults | default dict -}}
{{- $byID := dict -}}
{{- $namesakes := list -}}
{{- range .config.queues -}}
  {{- $name := toString .name -}}
  {{- $given := ternary $defaults.vhost .vhost (kindIs "invalid" .vhost) -}}
  {{- $vhost := ternary "" (toString $given) (kindIs "invalid" $given) -}}
  {{- $id := ternary $name (printf "%s@%s" $name $vhost) (empty $vhost) -}}
  {{- $fairBy := ternary $defaults.fair_by .fair_by (kindIs "invalid" .fair_by) -}}
  {{- $_ := set $byID $id (dict "name" $name "vhost" $vhost "id" $id "fairBy" $fairBy) -}}
  {{- if eq $name $.id }}{{ $namesakes = append $namesakes $id }}{{ end -}}
{{- end -}}
{{- if hasKey $byID .id -}}
  {{- get $byID .id | toJson -}}
{{- else if eq (len $namesakes) 1 -}}
  {{- get $byID (first $namesakes) | toJson -}}
{{- else if $namesakes -}}
  {{- fail (printf "keda.backlog names %q, which is in several virtual hosts; write one of %s" .id (join ", " $namesakes)) -}}
{{- else -}}
  {{- fail (printf "keda.backlog names %q, which is not in config.queues" .id) -}}
{{- end -}}
{{- end -}}
