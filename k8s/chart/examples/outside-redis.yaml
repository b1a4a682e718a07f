# A Redis that is run elsewhere, and a network policy that names every peer.
secrets: [mcp-keys, mcp-redis]
replicas: 3
redis: { enabled: false }
networkPolicy:
  clients:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: agents }
  egress:
    - to:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: data }
config:
  redis:
    url: redis://redis.data:6379
    username: switchyard
    password: "${file:/secrets/mcp-redis/password}"
  upstreams:
    crm: { url: "http://crm:3001/sse" }
  auth:
    keys:
      - { caller: ci, key: "${file:/secrets/mcp-keys/ci}" }
  budgets:
    - { name: burst, calls: 60, per: 1m }
