# A scheduler or a worker runs any code that reaches it. These are applied before either starts.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-ingress
  namespace: bnsp
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: scheduler
  namespace: bnsp
spec:
  podSelector:
    matchLabels:
      dask.org/cluster-name: bnsp
      dask.org/component: scheduler
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: bnsp-run
        - podSelector:
            matchLabels:
              dask.org/cluster-name: bnsp
              dask.org/component: worker
      ports:
        - port: 8786
    - from:
        # One item, so that both must hold: any namespace can give a pod this label.
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: dask-operator
          podSelector:
            matchLabels:
              app.kubernetes.io/name: dask-kubernetes-operator
      ports:
        - port: 8786
        - port: 8787
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: workers
  namespace: bnsp
spec:
  podSelector:
    matchLabels:
      dask.org/cluster-name: bnsp
      dask.org/component: worker
  policyTypes: [Ingress]
  ingress:
    # No ports are named, since workers choose theirs at random.
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: bnsp-run
        - podSelector:
            matchLabels:
              dask.org/cluster-name: bnsp
            matchExpressions:
              - key: dask.org/component
                operator: In
                values: [scheduler, worker]
