{{- define "tailrace.name" -}}
{{- ternary .Release.Name (printf "%s-tailrace" .Release.Name) (contains "tailrace" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "tailrace.selector" -}}
app.kubernetes.io/name: tailrace
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "tailrace.metadata" -}}
name: {{ include "tailrace.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tailrace.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "tailrace.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (ternary (include "tailrace.name" .) "default" .Values.serviceAccount.create) -}}
{{- end -}}

{{- define "tailrace.modelsConfigMap" -}}
{{- if .Values.models.source }}{{ include "tailrace.name" . }}{{ else }}{{ .Values.models.configMap }}{{ end -}}
{{- end -}}

{{/* Nested settings as variables. Kubernetes would expand $(NAME) in a value, so each $ is doubled. */}}
{{- define "tailrace.variables" -}}
{{- range $key, $value := .settings }}
{{- $name := printf "%s%s" $.prefix (upper $key) }}
{{- if kindIs "map" $value }}
{{- include "tailrace.variables" (dict "prefix" (printf "%s__" $name) "settings" $value) }}
{{- else }}
- name: {{ $name | quote }}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | replace "$" "$$" | quote }}
{{- end }}
{{- end }}
{{- end -}}

{{/* What the pods of workers and of verify have in common. */}}
{{- define "tailrace.pod" -}}
serviceAccountName: {{ include "tailrace.serviceAccount" . | quote }}
automountServiceAccountToken: false # IAM roles come with a token of their own
enableServiceLinks: false # a Service called tailrace would add TAILRACE_ variables
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile:
    type: RuntimeDefault
volumes:
  - name: scratch
    {{- /* Helm merges maps, so another kind of volume arrives beside the default. */}}
    {{- toYaml (omit .Values.scratch "emptyDir" | default .Values.scratch) | nindent 4 }}
  {{- with include "tailrace.modelsConfigMap" . }}
  - name: models
    configMap:
      name: {{ . | quote }}
  {{- end }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
affinity: {{ toJson .Values.affinity }}
{{- end -}}

{{- define "tailrace.container" -}}
{{- $models := .Values.models -}}
{{- if ne 1 (len (compact (list $models.path $models.source $models.configMap))) -}}
{{- fail "set exactly one of models.path, models.source and models.configMap" -}}
{{- end -}}
{{- $ours := dict "models" ($models.path | default (printf "/models/%s" $models.file)) "http_host" "0.0.0.0" "http_port" .Values.port "shutdown_seconds" .Values.shutdownSeconds "spill_directory" "/tmp" -}}
{{- range keys $ours -}}
{{- if hasKey $.Values.settings . -}}
{{- fail (printf "the chart sets settings.%s itself; use the values models, port, shutdownSeconds and scratch" .) -}}
{{- end -}}
{{- end -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  {{- include "tailrace.variables" (dict "prefix" "TAILRACE_" "settings" (merge $ours .Values.settings)) | trim | nindent 2 }}
  {{- with .Values.region }}
  - name: AWS_DEFAULT_REGION
    value: {{ . | quote }}
  {{- end }}
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
envFrom: {{ toJson .Values.envFrom }}
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
volumeMounts:
  - name: scratch
    mountPath: /tmp
  {{- if not $models.path }}
  - name: models
    mountPath: /models
    readOnly: true
  {{- end }}
{{- end -}}

{{/*
Workers wanted: as many more or fewer as lag is off its target, and no more than there are shards.
Shards are counted by id alone. By table too, a bucket of the outbox would count once for each of its tables.
Two streams that had a shard id in common would only lower the cap.
*/}}
{{- define "tailrace.workersWanted" -}}
{{- $ours := .Values.autoscaling.selector | default (printf "namespace=%q, job=%q" .Release.Namespace (include "tailrace.name" .)) -}}
{{- $lag := printf "tailrace_lag_seconds{%s, shard!=\"\"}" $ours -}}
clamp_max(
  ceil(
    count(count by (instance) (tailrace_paused{ {{- $ours -}} }))
    * clamp(max({{ $lag }} unless on (projection) tailrace_paused{ {{- $ours -}} } == 1) / {{ .Values.autoscaling.targetLagSeconds }}, 0.5, 2)
  ),
  scalar(count(count by (shard) ({{ $lag }})))
)
{{- end -}}
