package llama

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/moeprobe/moeprobe/analysis/synth"
	"github.com/moeprobe/moeprobe/harness/internal/invoker"
	"github.com/moeprobe/moeprobe/harness/internal/launcher"
)

const rehearsalTimeout = 10 * time.Second

// Rehearse runs the build on a tiny model outside any limit, which brings its
// libraries into the page cache. A run that read them itself would pay for them
// out of its limit, tens of megabytes with a BLAS, and so differ from later runs.
// A failure costs only that, and the real run will report its cause.
func (b *Build) Rehearse(ctx context.Context, job Job, user *launcher.User) {
	model, err := os.CreateTemp("", "moeprobe-rehearsal-*.gguf")
	if err != nil {
		return
	}
	defer func() {
		_ = model.Close()
		_ = os.Remove(model.Name())
	}()
	if model.Chmod(0o644) != nil || synth.WriteModel(model, synth.Shape{Layers: 2, Experts: 4, TopK: 2, Hidden: 512, FFN: 64, Seed: 1}) != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, rehearsalTimeout)
	defer cancel()
	// A BLAS is called from 32 tokens on.
	tiny := Job{Model: model.Name(), Prompt: strings.Repeat("x", 64), Tokens: 2, Context: 256, Threads: job.Threads, DenseOnGPU: job.DenseOnGPU}
	_, _, _ = invoker.Output(ctx, user, b.Command(tiny)...)
}
