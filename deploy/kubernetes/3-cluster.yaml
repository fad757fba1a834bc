apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: bnsp
  namespace: bnsp
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: bnsp-dask:local
          # The operator needs the HTTP port to retire workers, so it cannot be on loopback.
          command: [dask, scheduler, --port=8786, --no-dashboard, "--dashboard-address=:8787"]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {path: /health, port: http-dashboard}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: cache, mountPath: /var/cache/bnsp}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: cache, emptyDir: {}}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: bnsp
        dask.org/component: scheduler
      # The operator finds these ports by name.
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: *pod-security
      containers:
        - name: worker
          image: bnsp-dask:local
          # The operator sets both variables, and retires a worker by this name.
          command: [dask, worker, $(DASK_SCHEDULER_ADDRESS), --name=$(DASK_WORKER_NAME),
                    --nthreads=4, --memory-limit=8GiB, --no-dashboard,
                    "--dashboard-address=127.0.0.1:8788"]
          envFrom:
            - secretRef: {name: bnsp-s3, optional: true}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext: *container-security
          volumeMounts:
            - {name: study, mountPath: /study}
            - {name: tmp, mountPath: /tmp}
            - {name: cache, mountPath: /var/cache/bnsp}
      volumes:
        - {name: study, persistentVolumeClaim: {claimName: bnsp-study}}
        - {name: tmp, emptyDir: {}}
        - {name: cache, emptyDir: {}}
