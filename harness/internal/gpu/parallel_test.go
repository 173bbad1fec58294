package gpu

import (
	"strings"
	"testing"
)

func TestWantedGPUs(t *testing.T) {
	for command, want := range map[string]int{
		"vllm serve m":                            1,
		"vllm serve m -tp 4 -pp 2":                8,
		"vllm serve m --pipeline_parallel_size=2": 2,
		"sglang --tp 8 --dp 4":                    8,
		"sglang --tp 2 --dp 4 --pp-size 3":        12,
		"torchrun --nproc-per-node 8 x --tp 2":    8,
		"x -tp auto -pp -1 -dp":                   1,
	} {
		if got := wantedGPUs(strings.Fields(command)); got != want {
			t.Errorf("%s: got %d, want %d", command, got, want)
		}
	}
}
