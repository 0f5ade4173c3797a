# One tensorhop beside each Triton, for Kubernetes 1.29 or later. Put in your own images and model volume, then:
#   kubectl create secret generic tensorhop --from-literal=token="$(openssl rand -hex 24)"
#   kubectl apply -f sidecar.yaml
#   kubectl port-forward deployment/triton 7600
apiVersion: apps/v1
kind: Deployment
metadata:
  name: triton
spec:
  replicas: 2
  selector:
    matchLabels: { app: triton }
  template:
    metadata:
      labels: { app: triton }
    spec:
      terminationGracePeriodSeconds: 75
      # An init container that restarts is a sidecar: it starts before Triton and stops after it, so it takes the
      # spans that models flush as they unload. It has no readiness probe, which would count towards the pod's.
      initContainers:
        - name: tensorhop
          restartPolicy: Always
          image: registry.example/tensorhop:0.1.0
          command: [tensorhop, serve]
          args:
            - --host=0.0.0.0
            - --data-dir=/data
            # The mixin names its server after the pod.
            - --triton=http://$(POD_NAME):8000
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: TENSORHOP_TOKEN
              valueFrom: { secretKeyRef: { name: tensorhop, key: token } }
          ports:
            - { name: tensorhop, containerPort: 7600 }
          livenessProbe:
            httpGet: { path: /healthz, port: tensorhop }
            initialDelaySeconds: 20
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: traces, mountPath: /data }
      containers:
        - name: triton
          image: registry.example/tensorhop-triton:0.1.0
          args: [tritonserver, --model-repository=/models]
          env:
            - name: TENSORHOP_TOKEN
              valueFrom: { secretKeyRef: { name: tensorhop, key: token } }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: grpc, containerPort: 8001 }
          readinessProbe:
            httpGet: { path: /v2/health/ready, port: http }
          resources:
            limits: { nvidia.com/gpu: 1 }
          volumeMounts:
            - { name: models, mountPath: /models, readOnly: true }
            - { name: shared-memory, mountPath: /dev/shm }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: models }
        - name: shared-memory
          emptyDir: { medium: Memory, sizeLimit: 2Gi }
        # No sizeLimit, since passing one evicts the whole pod. --max-store-mb bounds it.
        - name: traces
          emptyDir: {}
