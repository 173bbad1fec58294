package gpu

import (
	"slices"
	"strconv"
	"strings"
)

// wantedGPUs returns how many GPUs a command of vLLM, SGLang, TensorRT-LLM or torchrun asks for at
// least. Pipeline stages always multiply, but SGLang's data-parallel ranks may share the tensor-parallel ones.
func wantedGPUs(argv []string) int {
	tensor := size(argv, "--tensor-parallel-size", "-tp", "--tp", "--tp-size")
	data := size(argv, "--data-parallel-size", "-dp", "--dp", "--dp-size")
	stages := size(argv, "--pipeline-parallel-size", "-pp", "--pp-size")
	return max(max(tensor, data)*stages, size(argv, "--nproc-per-node"))
}

// size returns the last value of any of the flags, or 1.
func size(argv []string, flags ...string) int {
	found := 1
	for i, argument := range argv {
		flag, value, attached := strings.Cut(argument, "=")
		if !attached && i+1 < len(argv) {
			value = argv[i+1]
		}
		if n, err := strconv.ParseInt(value, 10, 16); err == nil && slices.Contains(flags, strings.ReplaceAll(flag, "_", "-")) {
			found = max(1, int(n))
		}
	}
	return found
}
