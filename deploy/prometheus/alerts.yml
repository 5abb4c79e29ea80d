# Every replica reports the same per-agent series, so they are joined with `max`, never `sum`.
# `last_over_time` carries a series across a worker's restart, so that its alert does not flap.
groups:
  - name: metamesh-agents
    rules:
      - record: agent_name:metamesh_agent_silenced:max
        expr: max by (agent_name) (last_over_time(metamesh_agent_silenced[2m])) == 1

      - record: agent_name_kind:metamesh_agent_unwell:max
        expr: |
          max by (agent_name, kind) (last_over_time(metamesh_agent_unwell{agent_name!="metamesh-heartbeat"}[2m])) == 1
          unless on (agent_name) agent_name:metamesh_agent_silenced:max

      - record: agent_name_kind_signal:metamesh_agent_signal_unwell:max
        expr: |
          max by (agent_name, kind, signal) (
            last_over_time(metamesh_agent_signal_unwell{agent_name!="metamesh-heartbeat"}[2m])
          ) == 1
          unless on (agent_name) agent_name:metamesh_agent_silenced:max

      - record: agent_name_kind_state:metamesh_agent_incident:max
        expr: |
          max by (agent_name, kind, state) (last_over_time(metamesh_agent_incident[2m])) > 0
          unless on (agent_name) agent_name:metamesh_agent_silenced:max

      - record: agent_name:metamesh_agent_events:increase10m
        expr: |
          sum by (agent_name) (
            max by (agent_name, protocol_name) (increase(metamesh_agent_events_total{agent_name!="metamesh-heartbeat"}[10m]))
          )

      - alert: MetameshConfidenceRegression
        expr: agent_name_kind:metamesh_agent_unwell:max{kind="confidence_regression"}
        for: 1m
        labels: {severity: warning, scope: agent}
        annotations:
          summary: "{{ $labels.agent_name }} is less confident than its baseline."
          runbook: docs/alerts.md#metameshconfidenceregression
          console: &agent >-
            {{ or $externalLabels.metamesh_console "http://localhost:8420" }}/#/agent/{{
            $labels.agent_name | urlquery | reReplaceAll "[+]" "%20" }}

      - alert: MetameshAccuracyRegression
        expr: agent_name_kind:metamesh_agent_unwell:max{kind="accuracy_regression"}
        for: 1m
        labels: {severity: warning, scope: agent}
        annotations:
          summary: "{{ $labels.agent_name }} is wrong more often than its baseline."
          runbook: docs/alerts.md#metameshaccuracyregression
          console: *agent

      - alert: MetameshSignalRegression
        expr: agent_name_kind_signal:metamesh_agent_signal_unwell:max{kind="signal_regression"}
        for: 1m
        labels: {severity: warning, scope: agent}
        annotations:
          summary: "{{ $labels.agent_name }} is worse than its baseline in {{ $labels.signal }}."
          runbook: docs/alerts.md#metameshsignalregression
          console: *agent

      # A busy agent's shift is learned within seconds, so this also goes by when it was detected.
      - alert: MetameshBehaviourShift
        expr: |
          max by (agent_name) (agent_name_kind_signal:metamesh_agent_signal_unwell:max{kind="behaviour_shift"})
          or (
            max by (agent_name) (time() - last_over_time(metamesh_agent_shifted_timestamp_seconds[2m]) < 1800) > bool -Inf
            unless on (agent_name) agent_name:metamesh_agent_silenced:max
          )
        for: 1m
        labels: {severity: warning, scope: agent}
        annotations:
          summary: "{{ $labels.agent_name }} answers the same kinds of task in a different way."
          runbook: docs/alerts.md#metameshbehaviourshift
          console: *agent

      # A judge settles most changes within minutes, so one that is still open after six hours needs a person.
      - alert: MetameshChangeUnverified
        expr: |
          max by (agent_name) (last_over_time(metamesh_agent_unverified{agent_name!="metamesh-heartbeat"}[2m])) == 1
          unless on (agent_name) agent_name:metamesh_agent_silenced:max
        for: 6h
        labels: {severity: warning, scope: agent}
        annotations:
          summary: "{{ $labels.agent_name }} changed over six hours ago, and no verdict says whether it is worse."
          runbook: docs/alerts.md#metameshchangeunverified
          console: *agent

      - alert: MetameshAgentOnFallback
        expr: |
          max by (agent_name) (last_over_time(metamesh_agent_on_fallback[2m])) == 1
          unless on (agent_name) agent_name:metamesh_agent_silenced:max
        for: 5m
        labels: {severity: warning, scope: agent}
        annotations:
          summary: "{{ $labels.agent_name }} is sending traffic to its fallback model."
          runbook: docs/alerts.md#metameshagentonfallback
          console: *agent

      - alert: MetameshSignalLost
        expr: agent_name_kind:metamesh_agent_unwell:max{kind="signal_lost"}
        for: 1m
        labels: {severity: warning, scope: agent}
        annotations:
          summary: "{{ $labels.agent_name }} no longer gives a usable confidence."
          runbook: docs/alerts.md#metameshsignallost
          console: *agent

      # Recovery escalates a shift at once, but it is no fall, so it must not page.
      - alert: MetameshConfidenceShift
        expr: max by (agent_name) (agent_name_kind_state:metamesh_agent_incident:max{kind="confidence_shift"})
        for: 1m
        labels: {severity: warning, scope: agent}
        annotations:
          summary: "The confidence of {{ $labels.agent_name }} has changed its pattern."
          runbook: docs/alerts.md#metameshconfidenceshift
          console: *agent

      # Busy means an event a minute for half an hour, which a batch job's burst is not.
      # Once firing, the alert holds itself up until the agent is heard again.
      - alert: MetameshAgentSilent
        expr: |
          agent_name:metamesh_agent_events:increase10m == 0
          and on (agent_name) (
            (
              min_over_time(agent_name:metamesh_agent_events:increase10m[30m] offset 15m) >= 10
              and agent_name:metamesh_agent_events:increase10m offset 45m
            )
            or max by (agent_name) (last_over_time(ALERTS{alertname="MetameshAgentSilent", alertstate="firing"}[15m]))
          )
          unless on (agent_name) agent_name:metamesh_agent_silenced:max
        for: 2m
        labels: {severity: warning, scope: agent}
        annotations:
          summary: "{{ $labels.agent_name }} was busy, and has sent nothing for over ten minutes."
          runbook: docs/alerts.md#metameshagentsilent
          console: *agent

      - alert: MetameshRunsStuck
        expr: max by (agent_name) (agent_name_kind_state:metamesh_agent_incident:max{kind=~"loop|stagnation|stall"})
        for: 10m
        labels: {severity: warning, scope: agent}
        annotations:
          summary: "{{ $labels.agent_name }} has had stuck runs for ten minutes."
          runbook: docs/alerts.md#metameshrunsstuck
          console: *agent

      - alert: MetameshRecoveryFailed
        expr: |
          max by (agent_name, kind) (
            agent_name_kind_state:metamesh_agent_incident:max{state="escalated", kind!="confidence_shift"}
          )
        for: 1m
        labels: {severity: critical, scope: agent}
        annotations:
          summary: "Recovery could not fix {{ $labels.kind }} in {{ $labels.agent_name }}, and needs a person."
          runbook: docs/alerts.md#metameshrecoveryfailed
          console: *agent

      - alert: MetameshFleetIncident
        expr: max by (model) (last_over_time(metamesh_fleet_incident_agents[2m])) > 0
        labels: {severity: critical, scope: fleet}
        annotations:
          summary: "{{ $value }} agents on {{ $labels.model }} changed together."
          runbook: docs/alerts.md#metameshfleetincident
          console: &incidents '{{ or $externalLabels.metamesh_console "http://localhost:8420" }}/#/incidents'

      # Notifies nobody. It tells Alertmanager whose alerts the fleet incident stands for.
      - alert: MetameshAgentInFleetIncident
        expr: max by (agent_name) (last_over_time(metamesh_agent_in_fleet_incident[2m])) > 0
        labels: {severity: none, scope: fleet}
        annotations:
          summary: "{{ $labels.agent_name }} is part of a fleet incident."
          runbook: docs/alerts.md#metameshagentinfleetincident
          console: *agent

  - name: metamesh-mesh
    rules:
      - record: worker:metamesh_backlog_messages:sum
        expr: sum by (worker) (max by (worker, consumer) (metamesh_backlog_messages))

      - alert: MetameshWorkerDown
        expr: |
          max by (worker) (metamesh_worker_ready) == 0
          or absent(metamesh_worker_ready{worker="assessor"})
          or absent(metamesh_worker_ready{worker="scorer"})
          or absent(metamesh_worker_ready{worker="critic"})
          or absent(metamesh_worker_ready{worker="judge"})
          or absent(metamesh_worker_ready{worker="watchdog"})
          or absent(metamesh_worker_ready{worker="recovery"})
          or absent(metamesh_worker_ready{worker="selfmodel"})
          or absent(metamesh_worker_ready{worker="gateway"})
        for: 2m
        labels: {severity: critical, scope: mesh}
        annotations:
          summary: "No replica of the {{ $labels.worker }} worker is ready."
          runbook: docs/alerts.md#metameshworkerdown
          console: &fleet '{{ or $externalLabels.metamesh_console "http://localhost:8420" }}/#/'

      - alert: MetameshBacklogGrowing
        expr: worker:metamesh_backlog_messages:sum > 5000 and deriv(worker:metamesh_backlog_messages:sum[5m]) > 0
        for: 10m
        labels: {severity: warning, scope: mesh}
        annotations:
          summary: 'The {{ $labels.worker }} worker is {{ printf "%.0f" $value }} messages behind, and losing ground.'
          runbook: docs/alerts.md#metameshbackloggrowing
          console: *fleet

      - alert: MetameshDeadLetters
        expr: sum by (worker) (increase(metamesh_dead_letters_total[15m])) > 0
        labels: {severity: warning, scope: mesh}
        annotations:
          summary: "The {{ $labels.worker }} worker refused messages in the last 15 minutes."
          runbook: docs/alerts.md#metameshdeadletters
          console: *fleet

      - alert: MetameshEventsNearEviction
        expr: max by (worker) (metamesh_oldest_unread_ratio) > 0.7
        for: 1m
        labels: {severity: critical, scope: mesh}
        annotations:
          summary: >-
            Events that the {{ $labels.worker }} worker has not read are
            {{ $value | humanizePercentage }} of the way to eviction.
          runbook: docs/alerts.md#metamesheventsneareviction
          console: *fleet

      - record: worker:metamesh_events_lost:max
        expr: max by (worker) (metamesh_events_lost_total)

      # Not `increase`, which misses a loss that is first reported by a new replica, after an outage.
      - alert: MetameshEventsLost
        expr: |
          worker:metamesh_events_lost:max - (
            last_over_time(worker:metamesh_events_lost:max[14d] offset 1h)
            or min_over_time(worker:metamesh_events_lost:max[1h])
          ) > 0
        labels: {severity: critical, scope: mesh}
        annotations:
          summary: 'The {{ $labels.worker }} worker lost up to {{ printf "%.0f" $value }} events, evicted unread.'
          runbook: docs/alerts.md#metamesheventslost
          console: *fleet

      - alert: MetameshHeartbeatMissing
        expr: time() - max(metamesh_heartbeat_timestamp_seconds) > 120 or absent(metamesh_heartbeat_timestamp_seconds)
        for: 3m
        labels: {severity: critical, scope: mesh}
        annotations:
          summary: No heartbeat is passing through the scorer, the watchdog and recovery.
          runbook: docs/alerts.md#metameshheartbeatmissing
          console: *fleet

      # An abstention is the judge's own choice, so it is no failure.
      - alert: MetameshJudgeFailing
        expr: |
          sum by (job) (increase(metamesh_judge_grades_total{result=~"error|timeout"}[30m])) >= 5
          and sum by (job) (increase(metamesh_judge_grades_total{result=~"error|timeout"}[30m]))
            > sum by (job) (increase(metamesh_judge_grades_total{result=~"graded|abstained"}[30m]))
        for: 10m
        labels: {severity: warning, scope: mesh}
        annotations:
          summary: Most of the judge's calls fail, so changes stay unverified.
          runbook: docs/alerts.md#metameshjudgefailing
          console: *fleet

      - alert: MetameshActionsPaused
        expr: max(last_over_time(metamesh_actions_paused[2m])) == 1
        for: 1h
        labels: {severity: warning, scope: mesh}
        annotations:
          summary: Recovery's actions have been paused for an hour.
          runbook: docs/alerts.md#metameshactionspaused
          console: *incidents

      - alert: MetameshPagesFailing
        expr: |
          sum by (receiver) (increase(metamesh_page_tries_total{result="failed"}[15m])) > 0
          unless sum by (receiver) (increase(metamesh_page_tries_total{result="sent"}[15m])) > 0
        for: 5m
        labels: {severity: critical, scope: mesh}
        annotations:
          summary: The receiver {{ $labels.receiver }} is not taking pages.
          runbook: docs/alerts.md#metameshpagesfailing
          console: *incidents

      - alert: MetameshSettingsRefused
        expr: max(metamesh_settings_refused) == 1
        for: 5m
        labels: {severity: warning, scope: mesh}
        annotations:
          summary: The settings file is wrong, so an older one is in force.
          runbook: docs/alerts.md#metameshsettingsrefused
          console: *fleet
