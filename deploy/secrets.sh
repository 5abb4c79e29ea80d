#!/bin/sh
# Writes new secrets to the file named (.env by default), for compose.yaml or a Kubernetes Secret.
# They are hexadecimal because the passwords go into URLs.
set -eu
file=${1:-.env}
if [ -e "$file" ]; then
    echo "$file exists; nothing was changed." >&2
    exit 1
fi
umask 077
for name in METAMESH_TOKEN NATS_MESH_PASSWORD NATS_AGENT_PASSWORD REDIS_PASSWORD GRAFANA_PASSWORD; do
    echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"
done >"$file"
echo "Wrote $file."
