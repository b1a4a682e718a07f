# The server's old Service, with its name and port. Only targetPort changes.
apiVersion: v1
kind: Service
metadata:
  name: crm
spec:
  selector: { app.kubernetes.io/name: crm }
  ports:
    - { name: http, port: 3001, targetPort: mcp }
