package main

import (
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/moeprobe/moeprobe/internal/testenv"
)

func TestTraceFindsTheRoutingThatOffloadDoesWithoutAGPU(t *testing.T) {
	needs(t, "shim")
	w := newWorkspace(t, 3, 16, 2, 128, 96)
	command := []string{
		"--", testenv.Llama(t, "llama-completion"), "-m", w.model, "-p", "tides", "-n", "9", "--seed", "7", "-t", "1", "-c", "64",
		"--no-repack", "--no-warmup", "-no-cnv", "--ignore-eos", "-ngl", "0",
	}
	want := w.offload(t, append([]string{"--mem", "max"}, command...)...).Routing
	moeprobe(t, append([]string{"trace", "--routing", "--force", "-o", w.recording}, command...)...)
	if diff := cmp.Diff(want, w.report(t).Routing); want == nil || diff != "" {
		t.Errorf("offload found %v\n%s", want, diff)
	}
}

func TestTraceSaysWhyItFoundNoRouting(t *testing.T) {
	w := workspace{recording: filepath.Join(t.TempDir(), "run.moe")}
	moeprobe(t, "trace", "--routing", "-o", w.recording, "--", testenv.Program(t, "python3"), "-c", "pass")
	if doc := w.report(t); doc.Routing != nil || doc.warning("routing_missing") == "" {
		t.Errorf("%+v", doc)
	}
}
