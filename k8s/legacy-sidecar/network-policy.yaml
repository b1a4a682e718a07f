# The server's own port is not listed, so no client can go round the proxy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: crm
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: crm }
  policyTypes: [Ingress]
  ingress:
    # The pods of this namespace. Add the namespaces of your other clients.
    - from:
        - podSelector: {}
      ports:
        - port: mcp
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
      ports:
        - port: admin
