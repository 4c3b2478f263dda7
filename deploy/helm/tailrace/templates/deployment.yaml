apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tailrace.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "tailrace.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tailrace.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/models: {{ sha256sum .Values.models.source | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "tailrace.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add (ceil .Values.shutdownSeconds) 10 }}
      {{- if .Values.init }}
      initContainers:
        - name: init
          args: [init]
          {{- include "tailrace.container" . | nindent 10 }}
      {{- end }}
      containers:
        - name: worker
          args: [run]
          {{- include "tailrace.container" . | nindent 10 }}
          ports:
            - name: http
              containerPort: {{ .Values.port }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
