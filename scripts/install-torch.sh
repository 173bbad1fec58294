#!/usr/bin/env bash
# Installs conda-forge's CPU build of PyTorch into a folder, unless it is there, with
# Transformers 5 in its Python and Transformers 4 in FOLDER/transformers-4.
# Usage: install-torch.sh [FOLDER]
set -euo pipefail

tools=$(realpath "$(dirname "$0")/..")/.tools
folder=$(realpath -m "${1:-$tools/torch}")

if [[ -e $folder/installed ]]; then
    exit 0
fi
"$(dirname "$0")/conda-install.sh" "$folder" python=3.12 pip numpy 'pytorch=*=cpu*'
pip=("$folder/bin/python" -m pip install --quiet --no-compile --root-user-action ignore)
"${pip[@]}" 'transformers==5.*' accelerate
"${pip[@]}" --upgrade --no-warn-conflicts --target "$folder/transformers-4" 'transformers==4.57.*'
touch "$folder/installed"
