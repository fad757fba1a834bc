# For stores on S3: gives the driver and the workers a way out, and the shell's credentials.

x-s3: &s3
  networks: [cluster, outbound]
  environment:
    - AWS_ACCESS_KEY_ID
    - AWS_SECRET_ACCESS_KEY
    - AWS_SESSION_TOKEN
    - AWS_DEFAULT_REGION
    - AWS_ENDPOINT_URL

services:
  worker: *s3
  run: *s3

networks:
  outbound: {}
