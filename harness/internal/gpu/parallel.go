package gpu

import (
	"slices"
	"strconv"
	"strings"
)

// sizeFlags are those of vLLM, SGLang, TensorRT-LLM and torchrun that each need as many GPUs as they say.
var sizeFlags = []string{
	"--tensor-parallel-size", "-tp", "--tp", "--tp-size", "--pipeline-parallel-size", "-pp", "--pp-size",
	"--data-parallel-size", "-dp", "--dp", "--dp-size", "--nproc-per-node",
}

// wantedGPUs returns how many GPUs a command asks for at least, or 0. Engines
// differ on whether the sizes multiply, so it takes the largest.
func wantedGPUs(argv []string) (most int) {
	for i, argument := range argv {
		flag, value, attached := strings.Cut(argument, "=")
		if !attached && i+1 < len(argv) {
			value = argv[i+1]
		}
		if n, err := strconv.Atoi(value); err == nil && slices.Contains(sizeFlags, strings.ReplaceAll(flag, "_", "-")) {
			most = max(most, n)
		}
	}
	return most
}
