# promtool test rules deploy/prometheus/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a regression fires once for all replicas, outlasts a restart, and clears
    interval: 1m
    input_series:
      - series: 'metamesh_agent_unwell{agent_name="a", kind="confidence_regression", instance="1"}'
        values: 0 1 1 1 stale 1 0 0
      - series: 'metamesh_agent_unwell{agent_name="a", kind="confidence_regression", instance="2"}'
        values: 0 1 1 1 stale 1 0 0
      - series: 'metamesh_agent_unwell{agent_name="b", kind="confidence_shift"}'
        values: 1x7
    alert_rule_test:
      - {eval_time: 1m, alertname: MetameshConfidenceRegression}
      - eval_time: 4m
        alertname: MetameshConfidenceRegression
        exp_alerts:
          - exp_labels: {severity: warning, scope: agent, agent_name: a, kind: confidence_regression}
            exp_annotations:
              summary: a is less confident than its baseline.
              runbook: docs/alerts.md#metameshconfidenceregression
              console: http://localhost:8420/#/agent/a
      - {eval_time: 6m, alertname: MetameshConfidenceRegression}

  - name: a signal alerts while it is regressed, and a shift for half an hour after it was learned
    interval: 1m
    input_series:
      - series: 'metamesh_agent_signal_unwell{agent_name="a", kind="signal_regression", signal="refusal"}'
        values: 0 1 1 1 0x40
      - series: 'metamesh_agent_signal_unwell{agent_name="a", kind="signal_regression", signal="empty"}'
        values: 0x44
      - series: 'metamesh_agent_shifted_timestamp_seconds{agent_name="b"}'
        values: _ 60x43
    alert_rule_test:
      - eval_time: 3m
        alertname: MetameshSignalRegression
        exp_alerts:
          - exp_labels: {severity: warning, scope: agent, agent_name: a, kind: signal_regression, signal: refusal}
            exp_annotations:
              summary: a is worse than its baseline in refusal.
              runbook: docs/alerts.md#metameshsignalregression
              console: http://localhost:8420/#/agent/a
      - {eval_time: 5m, alertname: MetameshSignalRegression}
      - eval_time: 20m
        alertname: MetameshBehaviourShift
        exp_alerts:
          - exp_labels: {severity: warning, scope: agent, agent_name: b}
            exp_annotations:
              summary: b answers the same kinds of task in a different way.
              runbook: docs/alerts.md#metameshbehaviourshift
              console: http://localhost:8420/#/agent/b
      - {eval_time: 32m, alertname: MetameshBehaviourShift}

  - name: the link encodes any name, and uses the console's own address
    interval: 1m
    external_labels: {metamesh_console: "https://mesh.example"}
    input_series:
      - series: 'metamesh_agent_unwell{agent_name="gpt-4.1 *béta*/a+b?", kind="accuracy_regression"}'
        values: 1x3
    alert_rule_test:
      - eval_time: 2m
        alertname: MetameshAccuracyRegression
        exp_alerts:
          - exp_labels: {severity: warning, scope: agent, agent_name: "gpt-4.1 *béta*/a+b?", kind: accuracy_regression}
            exp_annotations:
              summary: gpt-4.1 *béta*/a+b? is wrong more often than its baseline.
              runbook: docs/alerts.md#metameshaccuracyregression
              console: https://mesh.example/#/agent/gpt-4.1%20%2Ab%C3%A9ta%2A%2Fa%2Bb%3F

  - name: a silenced agent alerts only once its silence ends, and the heartbeat never
    interval: 1m
    input_series:
      - series: 'metamesh_agent_unwell{agent_name="a", kind="signal_lost"}'
        values: 1x10
      - series: 'metamesh_agent_unwell{agent_name="metamesh-heartbeat", kind="signal_lost"}'
        values: 1x10
      - series: 'metamesh_agent_incident{agent_name="a", kind="signal_lost", state="escalated"}'
        values: 1x10
      - series: 'metamesh_agent_silenced{agent_name="a"}'
        values: 1x4 stale
    alert_rule_test:
      - {eval_time: 4m, alertname: MetameshSignalLost}
      - {eval_time: 4m, alertname: MetameshRecoveryFailed}
      - eval_time: 9m
        alertname: MetameshSignalLost
        exp_alerts:
          - exp_labels: {severity: warning, scope: agent, agent_name: a, kind: signal_lost}
            exp_annotations:
              summary: a no longer gives a usable confidence.
              runbook: docs/alerts.md#metameshsignallost
              console: http://localhost:8420/#/agent/a

  - name: only an agent that was steadily busy is missed, and for as long as it is away
    interval: 1m
    input_series:
      - series: 'metamesh_agent_events_total{agent_name="busy", protocol_name="structured"}'
        values: 0+5x60 300x120 305+5x10
      - series: 'metamesh_agent_events_total{agent_name="steady", protocol_name="structured"}'
        values: 0+5x200
      - series: 'metamesh_agent_events_total{agent_name="burst", protocol_name="structured"}'
        values: 0x55 1000+1000x4 5000x140
      - series: 'metamesh_agent_events_total{agent_name="new", protocol_name="structured"}'
        values: _x50 0+50x10 500x140
      - series: 'metamesh_agent_events_total{agent_name="rare", protocol_name="structured"}'
        values: 0x20 1x20 2x20 3x140
    alert_rule_test:
      - {eval_time: 68m, alertname: MetameshAgentSilent}
      - eval_time: 74m
        alertname: MetameshAgentSilent
        exp_alerts:
          - exp_labels: {severity: warning, scope: agent, agent_name: busy}
            exp_annotations:
              summary: busy was busy, and has sent nothing for over ten minutes.
              runbook: docs/alerts.md#metameshagentsilent
              console: http://localhost:8420/#/agent/busy
      - eval_time: 170m
        alertname: MetameshAgentSilent
        exp_alerts:
          - exp_labels: {severity: warning, scope: agent, agent_name: busy}
            exp_annotations:
              summary: busy was busy, and has sent nothing for over ten minutes.
              runbook: docs/alerts.md#metameshagentsilent
              console: http://localhost:8420/#/agent/busy
      - {eval_time: 185m, alertname: MetameshAgentSilent}

  - name: stuck runs alert when they last, whatever their state
    interval: 1m
    input_series:
      - series: 'metamesh_agent_incident{agent_name="a", kind="loop", state="open"}'
        values: 1x3 stale
      - series: 'metamesh_agent_incident{agent_name="a", kind="loop", state="mitigating"}'
        values: _x4 1x8 stale
      - series: 'metamesh_agent_incident{agent_name="recovers", kind="stall", state="mitigating"}'
        values: 1x3 stale
      - series: 'metamesh_agent_incident{agent_name="other", kind="signal_lost", state="open"}'
        values: 1x20
    alert_rule_test:
      - {eval_time: 9m, alertname: MetameshRunsStuck}
      - eval_time: 11m
        alertname: MetameshRunsStuck
        exp_alerts:
          - exp_labels: {severity: warning, scope: agent, agent_name: a}
            exp_annotations:
              summary: a has had stuck runs for ten minutes.
              runbook: docs/alerts.md#metameshrunsstuck
              console: http://localhost:8420/#/agent/a
      - {eval_time: 16m, alertname: MetameshRunsStuck}

  - name: only an escalated incident pages
    interval: 1m
    input_series:
      - series: 'metamesh_agent_incident{agent_name="a", kind="loop", state="escalated"}'
        values: 1x3 stale
      - series: 'metamesh_agent_incident{agent_name="b", kind="loop", state="mitigating"}'
        values: 1x8
    alert_rule_test:
      - eval_time: 2m
        alertname: MetameshRecoveryFailed
        exp_alerts:
          - exp_labels: {severity: critical, scope: agent, agent_name: a, kind: loop}
            exp_annotations:
              summary: Recovery could not fix loop in a, and needs a person.
              runbook: docs/alerts.md#metameshrecoveryfailed
              console: http://localhost:8420/#/agent/a
      - {eval_time: 7m, alertname: MetameshRecoveryFailed}

  - name: a shift warns, and does not page
    interval: 1m
    input_series:
      - series: 'metamesh_agent_incident{agent_name="a", kind="confidence_shift", state="escalated"}'
        values: 1x3
    alert_rule_test:
      - {eval_time: 2m, alertname: MetameshRecoveryFailed}
      - eval_time: 2m
        alertname: MetameshConfidenceShift
        exp_alerts:
          - exp_labels: {severity: warning, scope: agent, agent_name: a}
            exp_annotations:
              summary: The confidence of a has changed its pattern.
              runbook: docs/alerts.md#metameshconfidenceshift
              console: http://localhost:8420/#/agent/a

  - name: a fleet incident counts its agents once, and names them for inhibition
    interval: 1m
    input_series:
      - series: 'metamesh_fleet_incident_agents{model="m", instance="1"}'
        values: 7x2 stale
      - series: 'metamesh_fleet_incident_agents{model="m", instance="2"}'
        values: 7x2 stale
      - series: 'metamesh_agent_in_fleet_incident{agent_name="a", model="m"}'
        values: 1x2 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: MetameshFleetIncident
        exp_alerts:
          - exp_labels: {severity: critical, scope: fleet, model: m}
            exp_annotations:
              summary: 7 agents on m changed together.
              runbook: docs/alerts.md#metameshfleetincident
              console: http://localhost:8420/#/incidents
      - eval_time: 1m
        alertname: MetameshAgentInFleetIncident
        exp_alerts:
          - exp_labels: {severity: none, scope: fleet, agent_name: a}
            exp_annotations:
              summary: a is part of a fleet incident.
              runbook: docs/alerts.md#metameshagentinfleetincident
              console: http://localhost:8420/#/agent/a
      - {eval_time: 6m, alertname: MetameshFleetIncident}
      - {eval_time: 6m, alertname: MetameshAgentInFleetIncident}

  - name: a worker is down when it is gone or unready, but not while one replica works
    interval: 1m
    input_series:
      - series: 'metamesh_worker_ready{worker="scorer", instance="1"}'
        values: 1x8
      - series: 'metamesh_worker_ready{worker="scorer", instance="2"}'
        values: 0x8
      - series: 'metamesh_worker_ready{worker="critic"}'
        values: 1 1 stale
      - series: 'metamesh_worker_ready{worker="watchdog"}'
        values: 1 1 0x6
      - series: 'metamesh_worker_ready{worker="recovery"}'
        values: 1 1 1 0 1x4
      - series: 'metamesh_worker_ready{worker="assessor"}'
        values: 1x8
      - series: 'metamesh_worker_ready{worker="judge"}'
        values: 1 1 stale
      - series: 'metamesh_worker_ready{worker="selfmodel"}'
        values: 1x8
      - series: 'metamesh_worker_ready{worker="gateway"}'
        values: 1x8
    alert_rule_test:
      - {eval_time: 3m, alertname: MetameshWorkerDown}
      - eval_time: 5m
        alertname: MetameshWorkerDown
        exp_alerts:
          - exp_labels: {severity: critical, scope: mesh, worker: critic}
            exp_annotations:
              summary: No replica of the critic worker is ready.
              runbook: docs/alerts.md#metameshworkerdown
              console: http://localhost:8420/#/
          - exp_labels: {severity: critical, scope: mesh, worker: judge}
            exp_annotations:
              summary: No replica of the judge worker is ready.
              runbook: docs/alerts.md#metameshworkerdown
              console: http://localhost:8420/#/
          - exp_labels: {severity: critical, scope: mesh, worker: watchdog}
            exp_annotations:
              summary: No replica of the watchdog worker is ready.
              runbook: docs/alerts.md#metameshworkerdown
              console: http://localhost:8420/#/

  - name: a backlog alerts when it is large and growing, and is counted once
    interval: 1m
    input_series:
      - series: 'metamesh_backlog_messages{worker="scorer", consumer="scorer-events", instance="1"}'
        values: 0+1000x20
      - series: 'metamesh_backlog_messages{worker="scorer", consumer="scorer-events", instance="2"}'
        values: 0+1000x20
      - series: 'metamesh_backlog_messages{worker="critic", consumer="critic-events"}'
        values: 90000-1000x20
      - series: 'metamesh_backlog_messages{worker="assessor", consumer="assessor-events"}'
        values: 0+10x20
    alert_rule_test:
      - {eval_time: 12m, alertname: MetameshBacklogGrowing}
      - eval_time: 20m
        alertname: MetameshBacklogGrowing
        exp_alerts:
          - exp_labels: {severity: warning, scope: mesh, worker: scorer}
            exp_annotations:
              summary: The scorer worker is 20000 messages behind, and losing ground.
              runbook: docs/alerts.md#metameshbackloggrowing
              console: http://localhost:8420/#/

  - name: the first dead letter alerts
    interval: 1m
    input_series:
      - series: 'metamesh_dead_letters_total{worker="scorer"}'
        values: 0 0 1x30
    alert_rule_test:
      - {eval_time: 1m, alertname: MetameshDeadLetters}
      - eval_time: 3m
        alertname: MetameshDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning, scope: mesh, worker: scorer}
            exp_annotations:
              summary: The scorer worker refused messages in the last 15 minutes.
              runbook: docs/alerts.md#metameshdeadletters
              console: http://localhost:8420/#/
      - {eval_time: 20m, alertname: MetameshDeadLetters}

  - name: unread events alert before they are evicted
    interval: 1m
    input_series:
      - series: 'metamesh_oldest_unread_ratio{worker="critic", consumer="critic-events"}'
        values: 0.5 0.5 0.8 0.8 0.1
    alert_rule_test:
      - {eval_time: 1m, alertname: MetameshEventsNearEviction}
      - eval_time: 3m
        alertname: MetameshEventsNearEviction
        exp_alerts:
          - exp_labels: {severity: critical, scope: mesh, worker: critic}
            exp_annotations:
              summary: Events that the critic worker has not read are 80% of the way to eviction.
              runbook: docs/alerts.md#metamesheventsneareviction
              console: http://localhost:8420/#/
      - {eval_time: 4m, alertname: MetameshEventsNearEviction}

  - name: lost events alert for an hour, also when a new replica reports them after a long outage
    interval: 1m
    input_series:
      - series: 'metamesh_events_lost_total{worker="critic", instance="1"}'
        values: 0 0 5 5 stale
      - series: 'metamesh_events_lost_total{worker="critic", instance="2"}'
        values: _x100 45x70
    alert_rule_test:
      - {eval_time: 1m, alertname: MetameshEventsLost}
      - eval_time: 2m
        alertname: MetameshEventsLost
        exp_alerts:
          - exp_labels: {severity: critical, scope: mesh, worker: critic}
            exp_annotations:
              summary: The critic worker lost up to 5 events, evicted unread.
              runbook: docs/alerts.md#metamesheventslost
              console: http://localhost:8420/#/
      - eval_time: 101m
        alertname: MetameshEventsLost
        exp_alerts:
          - exp_labels: {severity: critical, scope: mesh, worker: critic}
            exp_annotations:
              summary: The critic worker lost up to 40 events, evicted unread.
              runbook: docs/alerts.md#metamesheventslost
              console: http://localhost:8420/#/
      - {eval_time: 165m, alertname: MetameshEventsLost}

  - name: a heartbeat that stops alerts, and so does one that is not reported
    interval: 1m
    input_series:
      - series: 'metamesh_heartbeat_timestamp_seconds'
        values: 0+60x5 300x7 840+60x3 stale
    alert_rule_test:
      - {eval_time: 6m, alertname: MetameshHeartbeatMissing}
      - eval_time: 12m
        alertname: MetameshHeartbeatMissing
        exp_alerts:
          - exp_labels: {severity: critical, scope: mesh}
            exp_annotations:
              summary: No heartbeat is passing through the scorer, the watchdog and recovery.
              runbook: docs/alerts.md#metameshheartbeatmissing
              console: http://localhost:8420/#/
      - {eval_time: 15m, alertname: MetameshHeartbeatMissing}
      - eval_time: 23m
        alertname: MetameshHeartbeatMissing
        exp_alerts:
          - exp_labels: {severity: critical, scope: mesh}
            exp_annotations:
              summary: No heartbeat is passing through the scorer, the watchdog and recovery.
              runbook: docs/alerts.md#metameshheartbeatmissing
              console: http://localhost:8420/#/

  - name: a pause that is forgotten alerts
    interval: 1m
    input_series:
      - series: 'metamesh_actions_paused'
        values: 1x65 0x5
    alert_rule_test:
      - {eval_time: 30m, alertname: MetameshActionsPaused}
      - eval_time: 62m
        alertname: MetameshActionsPaused
        exp_alerts:
          - exp_labels: {severity: warning, scope: mesh}
            exp_annotations:
              summary: Recovery's actions have been paused for an hour.
              runbook: docs/alerts.md#metameshactionspaused
              console: http://localhost:8420/#/incidents
      - {eval_time: 68m, alertname: MetameshActionsPaused}

  - name: a receiver that takes nothing alerts, and one that stumbles does not
    interval: 1m
    input_series:
      - series: 'metamesh_page_tries_total{receiver="dead", result="failed"}'
        values: 0+1x10
      - series: 'metamesh_page_tries_total{receiver="shaky", result="failed"}'
        values: 0+1x10
      - series: 'metamesh_page_tries_total{receiver="shaky", result="sent"}'
        values: 0 0 1x8
    alert_rule_test:
      - eval_time: 8m
        alertname: MetameshPagesFailing
        exp_alerts:
          - exp_labels: {severity: critical, scope: mesh, receiver: dead}
            exp_annotations:
              summary: The receiver dead is not taking pages.
              runbook: docs/alerts.md#metameshpagesfailing
              console: http://localhost:8420/#/incidents

  - name: a settings file that stays wrong alerts
    interval: 1m
    input_series:
      - series: 'metamesh_settings_refused'
        values: 1x7 0x2
    alert_rule_test:
      - eval_time: 6m
        alertname: MetameshSettingsRefused
        exp_alerts:
          - exp_labels: {severity: warning, scope: mesh}
            exp_annotations:
              summary: The settings file is wrong, so an older one is in force.
              runbook: docs/alerts.md#metameshsettingsrefused
              console: http://localhost:8420/#/
      - {eval_time: 9m, alertname: MetameshSettingsRefused}
