#!/bin/sh
# Runs Mosquitto, and follows the CA's folder. A new ACL needs a reload. A new revocation list needs a restart,
# since only that ends a revoked node's connection.
set -eu
cd /etc/mosquitto/nodeward
trap 'kill "$broker"; wait; exit' TERM

while :; do
    revoked=$(cksum crl.pem) acl=$(cksum acl)
    mosquitto -c mosquitto.conf &
    broker=$!
    while [ "$(cksum crl.pem)" = "$revoked" ]; do
        kill -0 "$broker" # or this ends too, and the kubelet starts it again
        if [ "$(cksum acl)" != "$acl" ]; then
            acl=$(cksum acl)
            kill -HUP "$broker"
        fi
        sleep 1
    done
    kill "$broker"
    wait "$broker"
done
