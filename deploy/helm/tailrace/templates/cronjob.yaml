{{- if .Values.verify.enabled }}
apiVersion: batch/v1
kind: CronJob
metadata:
  # Kubernetes adds 11 characters to a job's name.
  name: {{ include "tailrace.name" . | trunc 45 | trimSuffix "-" }}-verify
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tailrace.selector" . | nindent 4 }}
    app.kubernetes.io/managed-by: {{ .Release.Service }}
spec:
  schedule: {{ .Values.verify.schedule | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0 # drift exits 1, and another scan would only find it again
      activeDeadlineSeconds: {{ int .Values.verify.deadlineSeconds }}
      template:
        metadata:
          labels:
            # Not the workers' name, or their Service and disruption budget would take this pod in.
            app.kubernetes.io/name: tailrace-verify
            app.kubernetes.io/instance: {{ .Release.Name | quote }}
            {{- with .Values.podLabels }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          annotations: {{ toJson .Values.podAnnotations }}
        spec:
          restartPolicy: Never
          {{- include "tailrace.pod" . | nindent 10 }}
          containers:
            - name: verify
              args: {{ toJson (prepend .Values.verify.args "verify") }}
              {{- include "tailrace.container" . | nindent 14 }}
{{- end }}
