# From the repository's root: docker build -f deploy/Dockerfile -t metamesh .
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY shared shared
COPY services services
RUN python -m venv /opt/metamesh \
    && /opt/metamesh/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin metamesh
COPY --from=build /opt/metamesh /opt/metamesh
# Off loopback, the gateway refuses to start without METAMESH_TOKEN.
ENV PATH=/opt/metamesh/bin:$PATH \
    METAMESH_HOST=0.0.0.0 \
    METAMESH_PORT=8420 \
    METAMESH_DATA_DIR=/tmp/metamesh
# A number, so that Kubernetes can tell that it is not root.
USER 10001
EXPOSE 8420
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['METAMESH_PORT']), timeout=4); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["metamesh"]
CMD ["--help"]
