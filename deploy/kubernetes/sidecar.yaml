# The supervisor in the handler's own pod, posting to it over loopback. Needs Kubernetes 1.29,
# and a Secret "rabbitmq" with the key password.
apiVersion: v1
kind: ConfigMap
metadata:
  name: orders-supervisor
data:
  supervisor.yaml: |
    broker:
      urls: ["amqp://rabbitmq.messaging.svc:5672/"]
      username: orders
      password_file: /secrets/rabbitmq/password
    shutdown_timeout: 25s
    queues:
      - name: orders
        handler:
          url: http://127.0.0.1:3000/orders
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  replicas: 2
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # shutdown_timeout, and then time for the handler to stop.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # It is the handler that is declared as the sidecar. Kubernetes then starts it first and
        # stops it last, so it is there to finish the requests in flight.
        - name: handler
          image: orders:dev # your own
          restartPolicy: Always
          startupProbe:
            tcpSocket: {port: 3000} # the kubelet dials the pod's address, not loopback
            periodSeconds: 1
            failureThreshold: 60
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: supervisor
          image: amqp-supervisor:dev
          ports:
            - {name: supervisor, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: supervisor}
            timeoutSeconds: 3
          # Leave this out if the pod also serves other traffic: a broker outage would cut that off.
          readinessProbe:
            httpGet: {path: /readyz, port: supervisor}
            timeoutSeconds: 3
          resources:
            requests: {cpu: 50m, memory: 32Mi}
            limits: {memory: 256Mi} # memory_limit follows this
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/amqp-supervisor, readOnly: true}
            - {name: parked, mountPath: /tmp}
            - {name: rabbitmq, mountPath: /secrets/rabbitmq, readOnly: true}
      volumes:
        - name: config
          configMap: {name: orders-supervisor}
        # For bodies that do not fit in memory, so on disk. It has no sizeLimit, since that evicts the pod.
        - name: parked
          emptyDir: {}
        - name: rabbitmq
          secret: {secretName: rabbitmq, defaultMode: 288} # 0440
