# One NATS and one Redis, each with a volume. Leave this file out to use servers of your own.
apiVersion: v1
kind: Service
metadata: {name: nats}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: nats}
  ports:
    - {name: client, port: 4222}
    - {name: monitor, port: 8222}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: nats}
spec:
  serviceName: nats
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: nats}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nats}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nats
          image: nats:2.11-alpine
          command: [nats-server, -c, /etc/metamesh/nats.conf, -sd, /data, -m, "8222"]
          env:
            - {name: NATS_MESH_PASSWORD, valueFrom: {secretKeyRef: {name: metamesh, key: NATS_MESH_PASSWORD}}}
            - {name: NATS_AGENT_PASSWORD, valueFrom: {secretKeyRef: {name: metamesh, key: NATS_AGENT_PASSWORD}}}
            - {name: MESH_PASSWORD, value: '"$(NATS_MESH_PASSWORD)"'}
            - {name: AGENT_PASSWORD, value: '"$(NATS_AGENT_PASSWORD)"'}
          ports:
            - {name: client, containerPort: 4222}
            - {name: monitor, containerPort: 8222}
          startupProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 2, failureThreshold: 300}
          readinessProbe: {httpGet: {path: /healthz, port: monitor}, timeoutSeconds: 5}
          livenessProbe: {tcpSocket: {port: monitor}, failureThreshold: 6}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/metamesh}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: nats}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata: {name: redis}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: redis}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: redis}
spec:
  serviceName: redis
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: redis}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.4-alpine
          command: [redis-server, /etc/metamesh/redis.conf, --dir, /data, --requirepass, $(REDIS_PASSWORD)]
          env:
            - {name: REDIS_PASSWORD, valueFrom: {secretKeyRef: {name: metamesh, key: REDIS_PASSWORD}}}
            - {name: REDISCLI_AUTH, valueFrom: {secretKeyRef: {name: metamesh, key: REDIS_PASSWORD}}}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe: {exec: {command: [sh, -c, redis-cli -p 6379 ping | grep -q PONG]}, timeoutSeconds: 5}
          livenessProbe: {tcpSocket: {port: redis}, failureThreshold: 6}
          resources:
            requests: {cpu: 250m, memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/metamesh}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: redis}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
