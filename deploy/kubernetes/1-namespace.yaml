apiVersion: v1
kind: Namespace
metadata:
  name: bnsp
  labels:
    pod-security.kubernetes.io/enforce: restricted
