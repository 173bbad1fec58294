#!/usr/bin/env bash
# Installs conda-forge's CUPTI and the headers that it needs into a folder, unless they are there.
# They are under NVIDIA's licence, and only the tests use them.
# Usage: install-cuda.sh FOLDER VERSION, such as .tools/cuda-12.9 12.9
set -euo pipefail

folder=$1
version=$2

if [[ -e $folder/installed ]]; then
    exit 0
fi
for installer in micromamba mamba conda; do
    if command -v "$installer" >/dev/null; then
        echo "Installing CUPTI $version from conda-forge into $folder with $installer" >&2
        mkdir -p "$(dirname "$folder")"
        # An installer refuses the remains of an interrupted try. Only our own are removed.
        if [[ $(realpath -m "$folder") == "$(realpath "$(dirname "$0")/..")"/.tools/* ]]; then
            rm -rf "$folder"
        fi
        "$installer" create --yes --quiet --prefix "$(realpath -m "$folder")" --override-channels --channel conda-forge \
            "cuda-version=$version" cuda-cupti-dev cuda-cudart-dev "cuda-crt-dev_linux-$(uname -m | sed s/x86_//)" >&2
        exec touch "$folder/installed"
    fi
done
echo "There is no micromamba, mamba or conda to install CUPTI with" >&2
exit 1
