{{- include "switchyard.check" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "switchyard.metadata" (list . "") | nindent 2 }}
data:
  switchyard.yaml: |
    {{- include "switchyard.config" . | nindent 4 }}
  {{- with .Values.files }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
