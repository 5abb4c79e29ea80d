# promtool test rules deploy/prometheus/verdict_alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a change warns after six hours without a verdict, unless its agent is silenced
    interval: 1m
    input_series:
      - series: 'metamesh_agent_unverified{agent_name="a", instance="1"}'
        values: 1x370 0x10
      - series: 'metamesh_agent_unverified{agent_name="a", instance="2"}'
        values: 1x370 0x10
      - series: 'metamesh_agent_unverified{agent_name="settled"}'
        values: 1x30 0x350
      - series: 'metamesh_agent_unverified{agent_name="silenced"}'
        values: 1x380
      - series: 'metamesh_agent_silenced{agent_name="silenced"}'
        values: 1x380
    alert_rule_test:
      - {eval_time: 5h, alertname: MetameshChangeUnverified}
      - eval_time: 6h5m
        alertname: MetameshChangeUnverified
        exp_alerts:
          - exp_labels: {severity: warning, scope: agent, agent_name: a}
            exp_annotations:
              summary: a changed over six hours ago, and no verdict says whether it is worse.
              runbook: docs/alerts.md#metameshchangeunverified
              console: http://localhost:8420/#/agent/a
      - {eval_time: 6h15m, alertname: MetameshChangeUnverified}

  - name: a judge warns while most of its calls fail, on all replicas together
    interval: 1m
    input_series:
      - series: 'metamesh_judge_grades_total{result="error", instance="1"}'
        values: 0+2x30 60x40
      - series: 'metamesh_judge_grades_total{result="timeout", instance="2"}'
        values: 0+2x30 60x40
      - series: 'metamesh_judge_grades_total{result="graded", instance="1"}'
        values: 0+3x70
    alert_rule_test:
      - {eval_time: 5m, alertname: MetameshJudgeFailing}
      - eval_time: 20m
        alertname: MetameshJudgeFailing
        exp_alerts:
          - exp_labels: {severity: warning, scope: mesh}
            exp_annotations:
              summary: Most of the judge's calls fail, so changes stay unverified.
              runbook: docs/alerts.md#metameshjudgefailing
              console: http://localhost:8420/#/
      - {eval_time: 50m, alertname: MetameshJudgeFailing}

  - name: a judge that abstains, is out of budget or fails now and then does not warn
    interval: 1m
    input_series:
      - series: 'metamesh_judge_grades_total{result="error"}'
        values: 0+1x30
      - series: 'metamesh_judge_grades_total{result="abstained"}'
        values: 0+5x30
      - series: 'metamesh_judge_grades_total{result="over_budget"}'
        values: 0+50x30
      - series: 'metamesh_judge_grades_total{result="graded"}'
        values: 0x30
    alert_rule_test:
      - {eval_time: 30m, alertname: MetameshJudgeFailing}
