# Two processes: one publishes, and the other stands by. Build and push the image,
# put its name below, and make the secret:
#
#   auditfeed keygen --out sign.key
#   kubectl create secret generic auditfeed --from-file=sign.key \
#     --from-literal=warehouse-password=... --from-literal=http-token=...
apiVersion: v1
kind: ConfigMap
metadata:
  name: auditfeed
data:
  auditfeed.yaml: |
    source: postgres://auditfeed@warehouse.example.com/sigma?password_file=/secrets/warehouse-password
    brokers: [kafka.example.com:9092]
    sign_key: /secrets/sign.key
    http:
      addr: 0.0.0.0:8080
      token_file: /secrets/http-token
    log:
      format: json
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: auditfeed
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: auditfeed}
  template:
    metadata:
      labels: {app.kubernetes.io/name: auditfeed}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would set AUDITFEED_* variables
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: auditfeed}
      containers:
        - name: auditfeed
          image: registry.example.com/auditfeed:latest
          args: [run, --config, /config/auditfeed.yaml]
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: auditfeed}
        - name: secrets
          secret: {secretName: auditfeed, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: auditfeed
spec:
  selector: {app.kubernetes.io/name: auditfeed}
  ports:
    - {name: http, port: 8080, targetPort: http}
