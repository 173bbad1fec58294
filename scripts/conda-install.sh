#!/usr/bin/env bash
# Installs packages from conda-forge into a folder, unless an earlier call finished there.
# Usage: conda-install.sh FOLDER PACKAGE...
set -euo pipefail

tools=$(realpath "$(dirname "$0")/..")/.tools
folder=$(realpath -m "$1")
shift

if [[ -e $folder/.conda-installed ]]; then
    exit 0
fi
for installer in micromamba mamba conda; do
    if command -v "$installer" >/dev/null; then
        echo "Installing $* from conda-forge into $folder with $installer" >&2
        # An installer refuses the remains of an interrupted try. Only our own are removed.
        if [[ $folder == "$tools"/* ]]; then
            rm -rf "$folder"
        fi
        mkdir -p "$(dirname "$folder")"
        "$installer" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@" >&2
        exec touch "$folder/.conda-installed"
    fi
done
echo "There is no micromamba, mamba or conda to install $* with" >&2
exit 1
