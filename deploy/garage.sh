#!/bin/sh
# Runs a one-node Garage in the current folder. On the first start, gives it a layout and Headrace's key.
set -eu
rm -f ready
cat > "$GARAGE_CONFIG_FILE" <<CONFIG
metadata_dir = "meta"
data_dir = "blocks"
db_engine = "sqlite"
metadata_fsync = true
data_fsync = true
replication_factor = 1
compression_level = "none"
rpc_bind_addr = "${RPC_ADDRESS:-127.0.0.1:3901}"
rpc_public_addr = "${RPC_ADDRESS:-127.0.0.1:3901}"

[s3_api]
s3_region = "us-east-1"
api_bind_addr = "$S3_ADDRESS"
CONFIG

(
    until garage status > /dev/null 2>&1; do sleep 0.2; done
    if ! garage key info "$HEADRACE_S3_ACCESS_KEY" > /dev/null 2>&1; then
        garage layout assign --zone local --capacity 1T "$(garage node id --quiet | cut -d@ -f1)"
        garage layout apply --version 1 || true
        garage key import --yes "$HEADRACE_S3_ACCESS_KEY" "$HEADRACE_S3_SECRET_KEY"
    fi
    garage key allow --create-bucket "$HEADRACE_S3_ACCESS_KEY"
    touch ready
) > /dev/null &

exec garage server
