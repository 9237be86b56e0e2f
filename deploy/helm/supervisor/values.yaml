image:
  repository: amqp-supervisor # build it with `make image`, and push it where the cluster can pull
  tag: dev
  pullPolicy: IfNotPresent
  pullSecrets: [] # names

# Replicas compete for the same queues, each with its own concurrency and rate_limit. They share total_rate_limit.
replicas: 2

# The supervisor's config file; it needs a queue or a publish target. It lands in a ConfigMap, so give
# secrets as ${VARIABLE} or through the _file keys. Helm reads it first: quote text such as "1.10".
config: {}

# As in a container's spec.
env: []
envFrom: []

# Names of Secrets to mount, each at /secrets/NAME/KEY.
secretFiles: []

# The supervisor keeps within limits.memory, and parks bodies that do not fit on the node's disk.
# Set no limit on ephemeral-storage: passing it evicts the pod, where a failed write would not stop it.
resources:
  requests: {cpu: 100m, memory: 64Mi}
  limits: {memory: 512Mi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs the Prometheus operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {} # those that your Prometheus selects monitors by

# Needs KEDA, and takes the place of `replicas`.
keda:
  enabled: false
  minReplicas: 1 # never 0: nothing would declare the queues or report on them
  maxReplicas: 10
  backlog: {} # NAME or NAME@VHOST: ready messages for each replica, with those that fair_by has set aside
  # KEDA asks the broker itself, at the amqp:// or amqps:// URL in this Secret, login included.
  # For a queue with fair_by, it also asks this chart's Service.
  urlSecret: {name: "", key: url}
