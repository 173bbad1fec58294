#!/usr/bin/env bash
# Installs conda-forge's CUPTI and the headers that it needs into a folder, unless they are there.
# They are under NVIDIA's licence, and only the tests use them.
# Usage: install-cuda.sh FOLDER VERSION, such as .tools/cuda-12.9 12.9
set -euo pipefail

exec "$(dirname "$0")/conda-install.sh" "$1" \
    "cuda-version=$2" cuda-cupti-dev cuda-cudart-dev "cuda-crt-dev_linux-$(uname -m | sed s/x86_//)"
