{{/* Refuses values that would give an open, broken or silently divided gateway. */}}
{{- define "switchyard.check" -}}
{{- $config := .Values.config -}}
{{- if not (or $config.upstreams $config.include) -}}
  {{- fail "config.upstreams is empty: name at least one MCP server (see examples/minimal.yaml)" -}}
{{- end -}}
{{- $auth := $config.auth | default dict -}}
{{- if not (or (get $auth "keys") $auth.jwt $auth.anonymous) -}}
  {{- fail "config.auth admits nobody: give keys or jwt, or ask for an open gateway with config.auth.anonymous=true" -}}
{{- end -}}
{{- if or $config.listen ($config.admin).listen -}}
  {{- fail "the chart sets config.listen and config.admin.listen: use service.port or listenHost" -}}
{{- end -}}
{{- if or $config.shutdownDelay $config.shutdownGrace -}}
  {{- fail "the chart sets config.shutdownDelay and config.shutdownGrace: use shutdown.delaySeconds and shutdown.graceSeconds" -}}
{{- end -}}
{{- $outside := or ($config.redis).url ($config.redis).sentinel ($config.redis).cluster -}}
{{- if and .Values.redis.enabled (omit ($config.redis | default dict) "prefix" "timeout") -}}
  {{- fail "config.redis describes an outside Redis: set redis.enabled=false" -}}
{{- end -}}
{{- if and (not .Values.redis.enabled) (not $outside) (or .Values.autoscaling.enabled (gt (int .Values.replicas) 1)) -}}
  {{- fail "several replicas need a Redis: set redis.enabled=true, write config.redis, or run replicas=1" -}}
{{- end -}}
{{- if and .Values.ingress.enabled (not .Values.ingress.host) -}}
  {{- fail "ingress.host is required" -}}
{{- end -}}
{{- if and .Values.ingress.enabled (not (or .Values.ingress.tlsSecret $config.publicUrl)) -}}
  {{- fail "credentials would travel in the clear: set ingress.tlsSecret, or config.publicUrl if TLS ends elsewhere" -}}
{{- end -}}
{{- if hasKey .Values.files "switchyard.yaml" -}}
  {{- fail "files cannot hold switchyard.yaml, which is made from config" -}}
{{- end -}}
{{- end -}}

{{- define "switchyard.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $name := include "switchyard.name" . -}}
{{- $qualified := printf "%s.%s" $name .Release.Namespace -}}
{{- $hosts := list $name $qualified (printf "%s.svc" $qualified) (printf "%s.svc.%s" $qualified .Values.service.clusterDomain) -}}
{{- if .Values.ingress.enabled -}}
  {{- $hosts = append $hosts .Values.ingress.host -}}
  {{- $_ := set $config "publicUrl" ($config.publicUrl | default (printf "https://%s" .Values.ingress.host)) -}}
{{- end -}}
{{- $_ := set $config "allowedHosts" (concat $hosts ($config.allowedHosts | default list) | uniq) -}}
{{- $_ := set $config "listen" (printf "%s:8080" .Values.listenHost) -}}
{{- $_ := set $config "admin" (set ($config.admin | default dict) "listen" (printf "%s:9090" .Values.listenHost)) -}}
{{- $_ := set $config "shutdownDelay" (printf "%ds" (int .Values.shutdown.delaySeconds)) -}}
{{- $_ := set $config "shutdownGrace" (printf "%ds" (int .Values.shutdown.graceSeconds)) -}}
{{- if .Values.redis.enabled -}}
  {{- $own := dict "url" (printf "redis://%s-redis:6379" $name) "password" "${file:/redis-auth/password}" -}}
  {{- $_ := set $config "redis" (merge $own ($config.redis | default dict)) -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}
