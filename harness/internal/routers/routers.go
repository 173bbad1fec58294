// Package routers records which experts an engine's routers choose, for
// `trace --routing`: llama.cpp's through the shim, and those of PyTorch engines
// through a hook that Python loads at start. It needs no GPU.
package routers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moeprobe/moeprobe/analysis/event"
	"github.com/moeprobe/moeprobe/analysis/gguf"
	"github.com/moeprobe/moeprobe/harness/internal/collect"
	"github.com/moeprobe/moeprobe/harness/internal/invoker"
	"github.com/moeprobe/moeprobe/harness/internal/launcher"
	"github.com/moeprobe/moeprobe/harness/internal/llama"
)

// watcher watches one kind of engine.
type watcher interface {
	collect.Collector
	// missing says, after Close, why nothing was seen. It is "" if something was.
	missing() string
}

// watchers are all that may fit a command, the likeliest first.
type watchers []watcher

// New returns the collector for a command that will run as user. It leaves
// nothing to clean up until Attach is called.
func New(ctx context.Context, argv []string, user *launcher.User) (collect.Collector, error) {
	path := llama.Invocation{Argv: argv, Getenv: os.Getenv}.Model()
	isLlama := slices.ContainsFunc(argv, isLlamaProgram)
	if isLlama && path == "" {
		return nil, errors.New("--routing needs llama.cpp's model as a file (name it with -m)")
	}
	// Other commands have a -m too, and may be llama.cpp behind a script or Python bindings.
	if info, err := os.Stat(path); !isLlama && (err != nil || !info.Mode().IsRegular()) {
		return watchers{newHook(user)}, nil
	}
	model, err := gguf.Open(path)
	switch {
	case err != nil && isLlama:
		return nil, fmt.Errorf("--routing: %w", err)
	case err != nil:
		return watchers{newHook(user)}, nil
	}
	library, err := invoker.Shim.Path(ctx, user)
	if err != nil {
		return nil, fmt.Errorf("--routing: %w", err)
	}
	shim := &shim{Shim: collect.Shim{Model: model, Library: library}}
	if isLlama {
		return watchers{shim}, nil
	}
	return watchers{shim, newHook(user)}, nil
}

// isLlamaProgram is not misled by a model's name, such as meta-llama/llama-4-scout.
func isLlamaProgram(argument string) bool {
	if !strings.HasPrefix(filepath.Base(argument), "llama-") {
		return false
	}
	_, err := exec.LookPath(argument)
	return err == nil && filepath.Ext(argument) == ""
}

// Attach implements collect.Collector.
func (all watchers) Attach(spec *launcher.Spec) error {
	return all.each(func(w watcher) error { return w.Attach(spec) })
}

// Drain implements collect.Collector.
func (all watchers) Drain(sink event.Sink) error {
	return all.each(func(w watcher) error { return w.Drain(sink) })
}

// Close implements collect.Collector.
func (all watchers) Close(sink event.Sink) error {
	err := all.each(func(w watcher) error { return w.Close(sink) })
	var reasons []string
	for _, w := range all {
		if w.missing() == "" {
			return err
		}
		reasons = append(reasons, w.missing())
	}
	sink.Add(&event.Notice{
		Header: event.Header{Time: event.Now()},
		Code:   "routing_missing", Message: "routing is missing: " + strings.Join(reasons, "; and "),
	})
	return err
}

func (all watchers) each(call func(watcher) error) (err error) {
	for _, w := range all {
		err = errors.Join(err, call(w))
	}
	return err
}
