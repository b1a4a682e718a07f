# Two replicas and a Redis, inside the cluster. First:
#   kubectl create secret generic mcp-keys --from-literal=ci="$(openssl rand -hex 24)"
secrets: [mcp-keys]
config:
  upstreams:
    crm: { url: "http://crm:3001/sse" }
  auth:
    keys:
      - { caller: ci, key: "${file:/secrets/mcp-keys/ci}" }
  budgets:
    - { name: burst, calls: 60, per: 1m }
