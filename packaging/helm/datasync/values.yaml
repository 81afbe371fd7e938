image:
  # Where you have pushed the image that the Dockerfile builds.
  repository: ""
  # The chart's version, if it is empty.
  tag: ""
  pullSecrets: []

# An entry for each source database, under a short name of your choice. It needs `connection`, and may override any of `defaults`.
sources: {}

defaults:
  # A Secret whose key `source` is the source's connection string.
  connection: ""
  # A Secret whose keys are the secrets that syncs and alerts name.
  secrets: ""
  replicas: 1
  # Further arguments of `datasync run`, such as --sync=dw.
  args: []
  logFormat: json
  # The sidecar's pod is evicted if it spools more.
  spoolSize: 20Gi
  serviceAccountName: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  podAnnotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9847"
  nodeSelector: {}
  tolerations: []
