route:
  receiver: tickets
  group_by: [alertname]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h
  routes:
    - matchers: [severity = none]
      receiver: nobody
    # One page for each agent or model. Workers that go down together make one page.
    - matchers: [severity = critical]
      receiver: pager
      group_by: [alertname, agent_name, model]
      repeat_interval: 4h
    # All of one agent's warnings arrive together.
    - matchers: [scope = agent]
      group_by: [agent_name]

inhibit_rules:
  # A fleet incident stands for its own agents, and for no others.
  - source_matchers: [alertname = MetameshAgentInFleetIncident]
    target_matchers: [scope = agent]
    equal: [agent_name]
  # Once a person is paged, the warning that led to it adds nothing.
  - source_matchers: [alertname = MetameshRecoveryFailed]
    target_matchers: [scope = agent, severity = warning]
    equal: [agent_name, kind]
  # Every agent looks silent to a mesh that cannot hear.
  - source_matchers: [alertname = MetameshHeartbeatMissing]
    target_matchers: [alertname = MetameshAgentSilent]
  - source_matchers: [alertname = MetameshWorkerDown]
    target_matchers: [alertname = MetameshBacklogGrowing]
    equal: [worker]
  - source_matchers: [alertname = MetameshWorkerDown, 'worker =~ "scorer|watchdog|recovery|gateway"']
    target_matchers: [alertname = MetameshHeartbeatMissing]

# Nothing is sent until `pager` and `tickets` are given an integration, such as `webhook_configs`.
receivers:
  - name: pager
  - name: tickets
  - name: nobody
