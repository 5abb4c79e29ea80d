# promtool test rules deploy/prometheus/switch_alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: an agent warns while it is on a fallback, unless that is brief or it is silenced
    interval: 1m
    input_series:
      - series: 'metamesh_agent_on_fallback{agent_name="a", instance="1"}'
        values: 1x20 0x10
      - series: 'metamesh_agent_on_fallback{agent_name="a", instance="2"}'
        values: 1x20 0x10
      - series: 'metamesh_agent_on_fallback{agent_name="brief"}'
        values: 1x2 0x28
      - series: 'metamesh_agent_on_fallback{agent_name="silenced"}'
        values: 1x30
      - series: 'metamesh_agent_silenced{agent_name="silenced"}'
        values: 1x30
    alert_rule_test:
      - {eval_time: 4m, alertname: MetameshAgentOnFallback}
      - eval_time: 6m
        alertname: MetameshAgentOnFallback
        exp_alerts:
          - exp_labels: {severity: warning, scope: agent, agent_name: a}
            exp_annotations:
              summary: a is sending traffic to its fallback model.
              runbook: docs/alerts.md#metameshagentonfallback
              console: http://localhost:8420/#/agent/a
      - {eval_time: 25m, alertname: MetameshAgentOnFallback}

  - name: the signals of cost warn as latency does, and never page
    interval: 1m
    input_series:
      - series: 'metamesh_agent_signal_unwell{agent_name="a", kind="signal_regression", signal="latency"}'
        values: 1x60
      - series: 'metamesh_agent_signal_unwell{agent_name="a", kind="signal_regression", signal="input_tokens"}'
        values: 1x60
      - series: 'metamesh_agent_signal_unwell{agent_name="a", kind="signal_regression", signal="cache_miss"}'
        values: 1x60
      - series: 'metamesh_agent_signal_unwell{agent_name="a", kind="signal_regression", signal="cost"}'
        values: 1x60
      - series: 'metamesh_agent_incident{agent_name="a", kind="signal_regression", state="open"}'
        values: 1x60
    alert_rule_test:
      - {eval_time: 1h, alertname: MetameshRecoveryFailed}
      - eval_time: 5m
        alertname: MetameshSignalRegression
        exp_alerts:
          - exp_labels: {severity: warning, scope: agent, agent_name: a, kind: signal_regression, signal: latency}
            exp_annotations:
              summary: a is worse than its baseline in latency.
              runbook: docs/alerts.md#metameshsignalregression
              console: http://localhost:8420/#/agent/a
          - exp_labels: {severity: warning, scope: agent, agent_name: a, kind: signal_regression, signal: input_tokens}
            exp_annotations:
              summary: a is worse than its baseline in input_tokens.
              runbook: docs/alerts.md#metameshsignalregression
              console: http://localhost:8420/#/agent/a
          - exp_labels: {severity: warning, scope: agent, agent_name: a, kind: signal_regression, signal: cache_miss}
            exp_annotations:
              summary: a is worse than its baseline in cache_miss.
              runbook: docs/alerts.md#metameshsignalregression
              console: http://localhost:8420/#/agent/a
          - exp_labels: {severity: warning, scope: agent, agent_name: a, kind: signal_regression, signal: cost}
            exp_annotations:
              summary: a is worse than its baseline in cost.
              runbook: docs/alerts.md#metameshsignalregression
              console: http://localhost:8420/#/agent/a
