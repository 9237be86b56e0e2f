{{- range .Values.env }}
{{- if has .name (list "SUPERVISOR_HTTP__LISTEN" "SUPERVISOR_SHUTDOWN_TIMEOUT") }}
{{- fail (printf "env: the pod's probes and grace period cannot follow %s; set that key under config" .name) }}
{{- end }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "supervisor.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ int64 .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "supervisor.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "supervisor.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        checksum/restart-keys: {{ include "supervisor.restartChecksum" . | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add (include "supervisor.gracePeriod" .) (include "supervisor.preStopSleep" .) }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: supervisor
          image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          ports:
            - {name: http, containerPort: {{ include "supervisor.port" . }}}
          {{- /* The port opens before the broker is dialled, so no startup probe is needed. */}}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 3
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          {{- with include "supervisor.preStopSleep" . }}
          lifecycle:
            preStop: {sleep: {seconds: {{ . }}}}
          {{- end }}
          {{- range $key := list "env" "envFrom" "resources" "securityContext" }}
          {{- with index $.Values $key }}
          {{ $key }}:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
          {{- /* Whole folders: the kubelet never updates a subPath mount. */}}
          volumeMounts:
            - {name: config, mountPath: /etc/amqp-supervisor, readOnly: true}
            - {name: parked, mountPath: /tmp}
            {{- range $i, $secret := .Values.secretFiles }}
            - {name: secret-{{ $i }}, mountPath: {{ printf "/secrets/%s" $secret | quote }}, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "supervisor.name" . | quote }}}
        {{- /* For bodies that do not fit in memory, so on disk. It has no sizeLimit, since that evicts the pod. */}}
        - name: parked
          emptyDir: {}
        {{- range $i, $secret := .Values.secretFiles }}
        - name: secret-{{ $i }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 288} # 0440
        {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "supervisor.selector" . | nindent 14 }}
      {{- range $key := list "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
