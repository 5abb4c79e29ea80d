# Who may reach the two servers. It needs a network plugin that enforces policies.
# Leave this file out along with servers.yaml.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: nats}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: nats}
  policyTypes: [Ingress]
  ingress:
    # Agents connect from anywhere, with a password.
    - ports: [{port: 4222}]
    # The monitoring port, 8222, has no password and shows every connection, subject and stream, so it stays
    # closed. The kubelet's probes need no rule. Add one here for a NATS exporter.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: redis}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: redis}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: metamesh}
