# KEDA reads each worker's backlog from the gateway, which knows it even while that worker is down.
# Never zero replicas: a worker also answers questions and fires timers.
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
        # Replicas grow in proportion once the oldest unread event is 30 seconds old.
        - &events
          type: metrics-api
          metricType: Value
          metadata: &age
            url: http://gateway.metamesh.svc:8420/metrics
            format: prometheus
            valueLocation: 'metamesh_backlog_seconds{consumer="scorer-events"}'
            targetValue: "30"
        # And there is one for each 200 events that wait for a model.
        - type: metrics-api
          metadata: &waiting
            <<: *age
            valueLocation: 'metamesh_backlog_messages{consumer="scorer-deferred"}'
            targetValue: "200"

  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata: {name: assessor}
    spec:
      scaleTargetRef: {name: assessor}
      minReplicaCount: 1
      maxReplicaCount: 4
      triggers:
        - <<: *events
          metadata: {<<: *age, valueLocation: 'metamesh_backlog_seconds{consumer="assessor-events"}'}
        - type: metrics-api
          metadata: {<<: *waiting, valueLocation: 'metamesh_backlog_messages{consumer="assessor-deferred"}'}

  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata: {name: critic}
    spec:
      scaleTargetRef: {name: critic}
      minReplicaCount: 1
      maxReplicaCount: 8
      triggers:
        - <<: *events
          metadata: {<<: *age, valueLocation: 'metamesh_backlog_seconds{consumer="critic-events"}'}
        - type: metrics-api
          metadata: {<<: *waiting, valueLocation: 'metamesh_backlog_messages{consumer="critic-deferred"}'}

  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata: {name: judge}
    spec:
      scaleTargetRef: {name: judge}
      minReplicaCount: 1
      maxReplicaCount: 4
      triggers:
        - <<: *events
          metadata: {<<: *age, valueLocation: 'metamesh_backlog_seconds{consumer="judge-events"}'}
        - type: metrics-api
          metadata: {<<: *waiting, valueLocation: 'metamesh_backlog_messages{consumer="judge-deferred"}'}

  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata: {name: watchdog}
    spec:
      scaleTargetRef: {name: watchdog}
      minReplicaCount: 1
      maxReplicaCount: 8
      triggers:
        - <<: *events
          metadata: {<<: *age, valueLocation: 'metamesh_backlog_seconds{consumer="watchdog-events"}'}

  # One replica decides every incident. Others stand by, and send pages.
  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata: {name: recovery}
    spec:
      scaleTargetRef: {name: recovery}
      minReplicaCount: 1
      maxReplicaCount: 4
      triggers:
        - type: metrics-api
          metadata: {<<: *waiting, valueLocation: 'metamesh_backlog_messages{consumer="recovery-deferred"}'}

  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    metadata: {name: selfmodel}
    spec:
      scaleTargetRef: {name: selfmodel}
      minReplicaCount: 1
      maxReplicaCount: 4
      triggers:
        - <<: *events
          metadata: {<<: *age, valueLocation: 'metamesh_backlog_seconds{consumer="selfmodel-events"}'}
