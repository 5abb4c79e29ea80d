# KEDA adds a replica for each `lagThreshold` unacknowledged messages on a worker's busiest consumer.
# Never zero replicas: a worker also answers questions, fires timers and creates its consumers.
apiVersion: v1
kind: List
items:
  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata: {name: scorer}
    spec:
      scaleTargetRef: {name: scorer}
      minReplicaCount: 1
      maxReplicaCount: 8
      triggers:
        - type: nats-jetstream
          metadata: &events
            natsServerMonitoringEndpoint: nats.metamesh.svc:8222
            account: MESH
            stream: METAMESH
            consumer: scorer-output
            # A replica holds batches of 2,000, and KEDA counts those as lag too.
            lagThreshold: "10000"
        - {type: nats-jetstream, metadata: {<<: *events, consumer: scorer-outcome}}
        - {type: nats-jetstream, metadata: {<<: *events, consumer: scorer-confidence}}
        - {type: nats-jetstream, metadata: {<<: *events, consumer: scorer-detection}}
        # Work that waits for a model is far slower.
        - type: nats-jetstream
          metadata: &deferred {<<: *events, stream: METAMESH_WORK, consumer: scorer-deferred, lagThreshold: "200"}

  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata: {name: assessor}
    spec:
      scaleTargetRef: {name: assessor}
      minReplicaCount: 1
      maxReplicaCount: 4
      triggers:
        - {type: nats-jetstream, metadata: {<<: *events, consumer: assessor-task}}
        - {type: nats-jetstream, metadata: {<<: *deferred, consumer: assessor-deferred}}

  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata: {name: critic}
    spec:
      scaleTargetRef: {name: critic}
      minReplicaCount: 1
      maxReplicaCount: 8
      triggers:
        - {type: nats-jetstream, metadata: {<<: *events, consumer: critic-output}}
        - {type: nats-jetstream, metadata: {<<: *events, consumer: critic-measurement}}
        - {type: nats-jetstream, metadata: {<<: *deferred, consumer: critic-deferred}}

  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata: {name: watchdog}
    spec:
      scaleTargetRef: {name: watchdog}
      minReplicaCount: 1
      maxReplicaCount: 8
      triggers:
        - {type: nats-jetstream, metadata: {<<: *events, consumer: watchdog-confidence}}
        - {type: nats-jetstream, metadata: {<<: *events, consumer: watchdog-measurement}}
        - {type: nats-jetstream, metadata: {<<: *events, consumer: watchdog-outcome}}
        - {type: nats-jetstream, metadata: {<<: *events, consumer: watchdog-step}}

  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata: {name: recovery}
    spec:
      scaleTargetRef: {name: recovery}
      minReplicaCount: 1
      maxReplicaCount: 4
      triggers:
        - {type: nats-jetstream, metadata: {<<: *events, consumer: recovery-detection}}
        - {type: nats-jetstream, metadata: {<<: *events, consumer: recovery-action_result}}

  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata: {name: selfmodel}
    spec:
      scaleTargetRef: {name: selfmodel}
      minReplicaCount: 1
      maxReplicaCount: 4
      triggers:
        - {type: nats-jetstream, metadata: {<<: *events, consumer: selfmodel-fact}}
        - {type: nats-jetstream, metadata: {<<: *events, consumer: selfmodel-recall}}
