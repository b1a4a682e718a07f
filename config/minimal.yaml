# yaml-language-server: $schema=schema.json
# Two servers behind http://127.0.0.1:8080/mcp, as crm__<tool> and files__<tool>.
upstreams:
  crm:
    url: http://127.0.0.1:3001/sse
  files:
    command: npx
    args: [-y, "@modelcontextprotocol/server-filesystem", .]
