# From the root of the checkout: docker build -f deploy/Dockerfile -t bnsp-dask:local .
FROM python:3.11-slim

COPY LICENSE README.md pyproject.toml /usr/src/bnsp-dask/
COPY bnsp_dask /usr/src/bnsp-dask/bnsp_dask
WORKDIR /usr/src/bnsp-dask

# pip only warns of an extra that does not exist, hence the imports.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir '.[s3,cluster]' \
    && python -I -c 'import bnsp_dask.cli.main, dask_jobqueue, s3fs'

# Any user may write the cache, since a container often runs as the owner of the study's files.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp bnsp \
    && install -d -m 1777 /var/cache/bnsp \
    && install -d -o bnsp -g bnsp /study

ENV HOME=/tmp \
    NUMBA_CACHE_DIR=/var/cache/bnsp \
    PYTHONUNBUFFERED=1

# By number, or Kubernetes cannot tell that it is not root.
USER 10001:10001
WORKDIR /study
CMD ["bnsp", "--help"]
