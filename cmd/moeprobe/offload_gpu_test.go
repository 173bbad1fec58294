package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/moeprobe/moeprobe/internal/fakecuda"
	"github.com/moeprobe/moeprobe/internal/testenv"
)

func TestOffloadRecordsPagingAndKernelsTogether(t *testing.T) {
	needs(t, "ebpf", "shim")
	llama := completion(filepath.Dir(testenv.Llama(t, "llama-server")))
	host := standIn(t, fakecuda.Toolkits(t)[0])
	w := newWorkspace(t, 2, 8, 2, 128, 96)
	script := fakecuda.Script(t, "init", namedKernel("flash_attn_ext_vec"), namedKernel("rms_norm_f32"),
		"run "+llama+" -m "+w.model+" -p hello -n 5 -c 256 -t 1 --no-repack --no-warmup </dev/null")

	doc := readTraced(t, moeprobe(t, w.arguments("--mem", "max", "--repeat", "2", "--cupti", "--", host.Program, script)...))
	for _, run := range doc.Offload.Runs {
		if run.DecodeTokens != 4 || run.DecodeHitRate == nil || *run.ReadBytes.Total == 0 {
			t.Errorf("got %v", run)
		}
	}
	if doc.GPU.Kernels != 2 {
		t.Errorf("the first run has %d kernels, want 2; warnings %v", doc.GPU.Kernels, doc.Warnings)
	}

	doc = readTraced(t, moeprobe(t, w.arguments("--mem", "max", "--cupti", "--llama", llama, "-n", "2")...))
	if stored := w.stored(); !strings.Contains(stored, `"-ngl","999","--cpu-moe"`) || len(doc.Warnings) == 0 {
		t.Errorf("a CPU build must get the flags for a GPU, and a warning that it used none: %v, %s", doc.Warnings, stored)
	}
}
