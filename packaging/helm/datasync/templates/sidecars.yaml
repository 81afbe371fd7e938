{{- if not .Values.sources }}
{{- fail "sources is empty: give each source database an entry" }}
{{- end }}
{{- range $name, $own := .Values.sources }}
{{- $fullName := printf "%s-%s" $.Release.Name $name }}
{{- if not (and (regexMatch "^[a-z0-9]([a-z0-9-]*[a-z0-9])?$" $name) (le (len $fullName) 63)) }}
{{- fail (printf "sources.%s: a name has lower-case letters, digits and hyphens, and with the release's at most 63" $name) }}
{{- end }}
{{- $source := deepCopy $.Values.defaults }}
{{- range $key, $value := $own }}
{{- if not (hasKey $source $key) }}
{{- fail (printf "sources.%s.%s: there is no such key" $name $key) }}
{{- end }}
{{- $_ := set $source $key $value }}
{{- end }}
{{- $labels := dict "app.kubernetes.io/name" "datasync" "app.kubernetes.io/instance" $.Release.Name "app.kubernetes.io/component" $name }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $fullName | quote }}
  labels: {{ toJson $labels }}
spec:
  replicas: {{ int $source.replicas }}
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
      annotations: {{ toJson $source.podAnnotations }}
    spec:
      {{- with $source.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      automountServiceAccountToken: false
      # A service named datasync would otherwise put DATASYNC_ variables in the environment.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      nodeSelector: {{ toJson $source.nodeSelector }}
      tolerations: {{ toJson $source.tolerations }}
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: datasync
          image: {{ printf "%s:%s" (required "image.repository is missing" $.Values.image.repository) (toString (default $.Chart.AppVersion $.Values.image.tag)) | quote }}
          args: {{ toJson (prepend $source.args "run") }}
          env:
            - name: DATASYNC_SOURCE
              valueFrom:
                secretKeyRef: {name: {{ required (printf "sources.%s.connection is missing" $name) $source.connection | quote }}, key: source}
            - name: DATASYNC_LOG_FORMAT
              value: {{ quote $source.logFormat }}
          ports:
            - {name: metrics, containerPort: 9847}
          # A restart does nothing for a source that is down, so only readiness asks that.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
          resources: {{ toJson $source.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: spool, mountPath: /var/lib/datasync}
            {{- if $source.secrets }}
            - {name: secrets, mountPath: /etc/datasync/secrets, readOnly: true}
            {{- end }}
      volumes:
        - name: spool
          emptyDir: {sizeLimit: {{ quote $source.spoolSize }}}
        {{- with $source.secrets }}
        - name: secrets
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
{{- end }}
