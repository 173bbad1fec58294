#!/usr/bin/env bash
# Installs conda-forge's CPU build of PyTorch into a folder, unless it is there, with
# Transformers 5 in its Python and Transformers 4 in FOLDER/transformers-4.
# Usage: install-torch.sh [FOLDER]
set -euo pipefail

tools=$(realpath "$(dirname "$0")/..")/.tools
folder=$(realpath -m "${1:-$tools/torch}")

install_torch() {
    for installer in micromamba mamba conda; do
        if command -v "$installer" >/dev/null; then
            echo "Installing PyTorch from conda-forge into $folder with $installer" >&2
            # An installer refuses the remains of an interrupted try. Only our own are removed.
            if [[ $folder == "$tools"/* ]]; then
                rm -rf "$folder"
            fi
            "$installer" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge \
                python=3.12 pip numpy 'pytorch=*=cpu*' >&2
            return
        fi
    done
    echo "There is no micromamba, mamba or conda to install PyTorch with" >&2
    return 1
}

if [[ -e $folder/installed ]]; then
    exit 0
fi
"$folder/bin/python" -c 'import torch' 2>/dev/null || install_torch
pip=("$folder/bin/python" -m pip install --quiet --no-compile --root-user-action ignore)
"${pip[@]}" 'transformers==5.*' accelerate
"${pip[@]}" --upgrade --no-warn-conflicts --target "$folder/transformers-4" 'transformers==4.57.*'
touch "$folder/installed"
