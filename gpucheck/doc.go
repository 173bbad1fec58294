// Package gpucheck has no Go code but its tests. Its folder bundle holds the
// programs that scripts/gpu-check.sh packs with moeprobe, to check it on a real GPU.
package gpucheck
