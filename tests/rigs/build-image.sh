#!/bin/bash
# Builds deploy/Dockerfile with buildah, on a base made by mmdebstrap, so that it needs no registry and no container engine.
# The image lands in $NODEWARD_TOOLS/image/nodeward.tar, under the name that the chart asks for. Run it as root, after install.sh.
set -euo pipefail

source=$(realpath "$(dirname "$0")/../..")
version=$(sed -n 's/^appVersion: "\(.*\)"/\1/p' "$source/deploy/helm/nodeward/Chart.yaml")
folder=${NODEWARD_TOOLS:-${TMPDIR:-/tmp}/nodeward-tools}/image
buildah=(buildah --storage-driver vfs --root "$folder/storage" --runroot "$folder/run")

mkdir -p "$folder"
cd "$folder"
trap 'rm -rf storage run' EXIT

if [ ! -e base.tar ]; then
    echo "Making a base image from Debian 12"
    # With this machine's authorities, pip reaches the same index as it does here.
    mmdebstrap --quiet --mode=root --variant=apt --include=python3-venv,python3-pip,ca-certificates \
        --customize-hook='copy-in /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs' bookworm base.partial.tar
    mv base.partial.tar base.tar
fi
base=$("${buildah[@]}" from scratch)
"${buildah[@]}" add --quiet "$base" base.tar /
"${buildah[@]}" config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
"${buildah[@]}" commit --quiet --rm "$base" localhost/base >/dev/null

echo "Building nodeward:$version"
"${buildah[@]}" build --isolation chroot --pull-never --build-arg BASE=localhost/base --tag nodeward \
    --file "$source/deploy/Dockerfile" "$source" >build.log 2>&1 || { cat build.log >&2; exit 1; }
rm -f nodeward.tar
"${buildah[@]}" push --quiet nodeward "docker-archive:nodeward.tar:docker.io/library/nodeward:$version"
