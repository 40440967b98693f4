apiVersion: apps/v1
kind: Deployment
metadata:
  name: filebell
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: filebell
  template:
    metadata:
      labels:
        app.kubernetes.io/name: filebell
    spec:
      # Above the config's shutdown_timeout, or running jobs are killed and count a crash.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: filebell
      containers:
        - name: filebell
          image: filebell
          args: [run, -c, /etc/filebell/filebell.toml, --log-format, json]
          envFrom:
            - secretRef:
                name: filebell-environment
                optional: true
          ports:
            - name: http
              containerPort: 8780
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: config, mountPath: /etc/filebell, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/filebell, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: config
          configMap:
            name: filebell
        - name: secrets
          secret:
            secretName: filebell
            defaultMode: 288 # 0440
        # Jobs' downloads and output.
        - name: scratch
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: filebell
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: filebell
