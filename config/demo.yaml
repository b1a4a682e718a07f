# yaml-language-server: $schema=./schema.json
# What `npm run demo` serves. The demo starts the two HTTP servers, and sets the variables to free ports.
listen: 127.0.0.1:${PORT:-8080}
admin:
  listen: 127.0.0.1:${ADMIN_PORT:-9090}

upstreams:
  contacts: # HTTP+SSE, revision 2024-11-05
    url: ${CONTACTS_URL:-http://127.0.0.1:3001/sse}
  clock: # stateless, revision 2026-07-28
    url: ${CLOCK_URL:-http://127.0.0.1:3002/mcp}
  notes: # a child process
    command: bun
    args: [notes.ts]
    cwd: ../demo

budgets:
  - { name: demo, calls: 5, per: 1m }
