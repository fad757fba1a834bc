apiVersion: batch/v1
kind: CronJob
metadata:
  name: bnsp-run
  namespace: bnsp
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  jobTemplate:
    spec:
      backoffLimit: 6
      # 23 hours, so that a stuck run cannot block the next night's, which resumes its work.
      activeDeadlineSeconds: 82800
      podFailurePolicy:
        rules:
          # An eviction costs no attempt: the next pod resumes.
          - action: Ignore
            onPodConditions:
              - {type: DisruptionTarget, status: "True"}
          # Trying again cures no mistake in the input, no unconverged chain and no bug.
          - action: FailJob
            onExitCodes: {containerName: run, operator: In, values: [2, 3, 70]}
      template:
        metadata:
          labels:
            # The network policies admit the pod by this label.
            app.kubernetes.io/name: bnsp-run
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 120
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: run
              image: bnsp-dask:local
              command: [bnsp, run, /study/pipeline.toml, "--scheduler=tcp://bnsp-scheduler:8786"]
              envFrom:
                - secretRef: {name: bnsp-s3, optional: true}
              resources:
                requests: {cpu: "1", memory: 8Gi}
                limits: {memory: 8Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: study, mountPath: /study}
                - {name: tmp, mountPath: /tmp}
                - {name: cache, mountPath: /var/cache/bnsp}
          volumes:
            - {name: study, persistentVolumeClaim: {claimName: bnsp-study}}
            - {name: tmp, emptyDir: {}}
            - {name: cache, emptyDir: {}}
