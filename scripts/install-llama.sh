#!/usr/bin/env bash
# Installs conda-forge's CPU build of llama.cpp into a folder, unless it is there.
# Usage: install-llama.sh FOLDER [BUILD]
set -euo pipefail

folder=$1
build=${2:-*}

if [[ -x $folder/bin/llama-server ]]; then
    exit 0
fi
for installer in micromamba mamba conda; do
    if command -v "$installer" >/dev/null; then
        echo "Installing llama.cpp from conda-forge into $folder with $installer" >&2
        mkdir -p "$(dirname "$folder")"
        # An installer refuses the remains of an interrupted try. Only our own are removed.
        if [[ $(realpath -m "$folder") == "$(realpath "$(dirname "$0")/..")"/.tools/* ]]; then
            rm -rf "$folder"
        fi
        exec "$installer" create --yes --quiet --prefix "$(realpath -m "$folder")" \
            --override-channels --channel conda-forge "llama.cpp=$build=cpu*" >&2
    fi
done
echo "There is no micromamba, mamba or conda to install llama.cpp with" >&2
exit 1
