# One Deployment for each worker. KEDA sets the replicas of all but the gateway.
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: scorer}
    spec:
      selector:
        matchLabels: &scorer {app.kubernetes.io/name: metamesh, app.kubernetes.io/component: scorer}
      template:
        metadata:
          labels: *scorer
          annotations: &scraped {prometheus.io/scrape: "true", prometheus.io/port: "8420"}
        spec: &pod
          automountServiceAccountToken: false
          # A Service named metamesh would otherwise set METAMESH_PORT to a URL.
          enableServiceLinks: false
          # A worker drains for up to 8 seconds, and then closes its connections.
          terminationGracePeriodSeconds: 20
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - {name: settings, secret: {secretName: metamesh-settings}}
            - {name: tmp, emptyDir: {sizeLimit: 64Mi}}
          containers:
            - &container
              name: worker
              image: metamesh
              args: [run, scorer]
              env:
                - {name: NATS_MESH_PASSWORD, valueFrom: {secretKeyRef: {name: metamesh, key: NATS_MESH_PASSWORD}}}
                - {name: REDIS_PASSWORD, valueFrom: {secretKeyRef: {name: metamesh, key: REDIS_PASSWORD}}}
                - {name: METAMESH_TOKEN, valueFrom: {secretKeyRef: {name: metamesh, key: METAMESH_TOKEN}}}
                - {name: METAMESH_NATS_URL, value: "nats://mesh:$(NATS_MESH_PASSWORD)@nats:4222"}
                - {name: METAMESH_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@redis:6379"}
                - {name: METAMESH_CONFIG, value: /etc/metamesh/metamesh.toml}
              # For METAMESH_MODEL, its API key, and any other secret setting.
              envFrom:
                - secretRef: {name: metamesh-extra, optional: true}
              ports:
                - {name: http, containerPort: 8420}
              # /healthz holds while a server is away, so an outage restarts no worker.
              startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 60}
              livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
              readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 5, timeoutSeconds: 5}
              resources:
                requests: {cpu: 100m, memory: 192Mi}
                limits: {cpu: "1", memory: 1Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: settings, mountPath: /etc/metamesh}
                - {name: tmp, mountPath: /tmp}

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: assessor}
    spec:
      selector:
        matchLabels: &assessor {app.kubernetes.io/name: metamesh, app.kubernetes.io/component: assessor}
      template:
        metadata: {labels: *assessor, annotations: *scraped}
        spec:
          <<: *pod
          containers: [{<<: *container, args: [run, assessor]}]

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: critic}
    spec:
      selector:
        matchLabels: &critic {app.kubernetes.io/name: metamesh, app.kubernetes.io/component: critic}
      template:
        metadata: {labels: *critic, annotations: *scraped}
        spec:
          <<: *pod
          containers: [{<<: *container, args: [run, critic]}]

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: judge}
    spec:
      selector:
        matchLabels: &judge {app.kubernetes.io/name: metamesh, app.kubernetes.io/component: judge}
      template:
        metadata: {labels: *judge, annotations: *scraped}
        spec:
          <<: *pod
          containers: [{<<: *container, args: [run, judge]}]

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: watchdog}
    spec:
      selector:
        matchLabels: &watchdog {app.kubernetes.io/name: metamesh, app.kubernetes.io/component: watchdog}
      template:
        metadata: {labels: *watchdog, annotations: *scraped}
        spec:
          <<: *pod
          containers: [{<<: *container, args: [run, watchdog]}]

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: recovery}
    spec:
      selector:
        matchLabels: &recovery {app.kubernetes.io/name: metamesh, app.kubernetes.io/component: recovery}
      template:
        metadata: {labels: *recovery, annotations: *scraped}
        spec:
          <<: *pod
          containers: [{<<: *container, args: [run, recovery]}]

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: selfmodel}
    spec:
      selector:
        matchLabels: &selfmodel {app.kubernetes.io/name: metamesh, app.kubernetes.io/component: selfmodel}
      template:
        metadata: {labels: *selfmodel, annotations: *scraped}
        spec:
          <<: *pod
          containers: [{<<: *container, args: [run, selfmodel]}]

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: gateway}
    spec:
      replicas: 2
      selector:
        matchLabels: &gateway {app.kubernetes.io/name: metamesh, app.kubernetes.io/component: gateway}
      template:
        metadata: {labels: *gateway, annotations: *scraped}
        spec:
          <<: *pod
          containers: [{<<: *container, args: [run, gateway]}]

  - apiVersion: v1
    kind: Service
    metadata: {name: gateway}
    spec:
      selector: *gateway
      ports:
        - {name: http, port: 8420, targetPort: http}

  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: gateway}
    spec:
      maxUnavailable: 1
      selector: {matchLabels: *gateway}
