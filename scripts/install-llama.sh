#!/usr/bin/env bash
# Installs conda-forge's CPU build of llama.cpp into a folder, unless it is there.
# Usage: install-llama.sh FOLDER [BUILD]
set -euo pipefail

exec "$(dirname "$0")/conda-install.sh" "$1" "llama.cpp=${2:-*}=cpu*"
