// Package gpu watches an engine's GPUs: CUPTI inside its processes, and NVML beside them.
package gpu

import (
	"context"
	"fmt"
	"os"

	"github.com/moeprobe/moeprobe/analysis/event"
	"github.com/moeprobe/moeprobe/cgo/cupti"
	"github.com/moeprobe/moeprobe/cgo/nvml"
	"github.com/moeprobe/moeprobe/harness/internal/collect"
	"github.com/moeprobe/moeprobe/harness/internal/invoker"
	"github.com/moeprobe/moeprobe/harness/internal/launcher"
)

// Collector holds nothing until Attach, and can be attached again after Close.
type Collector struct {
	library     string
	driverMajor int
	uid         int

	capture    *cupti.Capture
	sampler    *nvml.Sampler // nil without NVML
	pending    []event.Notice
	wantedGPUs int
	windowed   bool
}

// New returns a collector that is always on, or one line that says why this host cannot have one.
func New(ctx context.Context, user *launcher.User) (collect.Collector, error) {
	c, err := Prepare(ctx, user)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Prepare is New for a caller that opens and closes windows.
func Prepare(ctx context.Context, user *launcher.User) (c *Collector, err error) {
	if other := os.Getenv(cupti.InjectionVariable); other != "" {
		return nil, fmt.Errorf("%s already names %s, and CUDA loads only one tool (unset it, or run outside that tool)", cupti.InjectionVariable, other)
	}
	c = &Collector{uid: os.Geteuid()}
	if user != nil {
		c.uid = user.UID
	}
	if c.driverMajor, err = invoker.DriverMajor(ctx, user); err != nil {
		return nil, fmt.Errorf("%w (--cupti needs a GPU; without one, moeprobe report reads Kineto and Nsight traces)", err)
	}
	if c.library, err = invoker.GPUCollector.Path(ctx, user); err != nil {
		return nil, err
	}
	return c, nil
}

// Attach implements collect.Collector.
func (c *Collector) Attach(spec *launcher.Spec) (err error) {
	if c.capture, err = cupti.NewCapture(c.driverMajor, c.uid); err != nil {
		return err
	}
	c.wantedGPUs, c.windowed = wantedGPUs(spec.Argv), false
	var seesNVTX bool
	if spec.Env, seesNVTX = c.capture.Environ(spec.Env, c.library); !seesNVTX {
		c.note("nvtx_taken", "NVTX ranges are not recorded, since NVTX_INJECTION64_PATH names another tool")
	}
	if c.sampler, err = nvml.Open(); err != nil {
		c.note("telemetry_missing", "power, clocks and utilisation are not recorded: %v", err)
	}
	return nil
}

// Drain implements collect.Collector.
func (c *Collector) Drain(sink event.Sink) error {
	c.tell(sink)
	c.capture.Drain(sink)
	if c.sampler != nil {
		return c.sampler.Drain(sink)
	}
	return nil
}

// SetWindow switches CUPTI and NVML on or off, and returns once the engine has handed
// over what was complete. So it also serves to flush before a signal.
func (c *Collector) SetWindow(open bool, sink event.Sink) error {
	c.windowed = c.windowed || !open
	if c.sampler != nil {
		if open {
			c.sampler.SetPaused(false)
		}
		defer c.sampler.SetPaused(!open) // the window lasts until the engine has flushed
	}
	return c.capture.SetWindow(open, sink)
}

// Close implements collect.Collector.
func (c *Collector) Close(sink event.Sink) (err error) {
	if c.capture == nil {
		return nil
	}
	c.capture.Close(sink)
	c.explain(c.capture.Totals())
	c.tell(sink)
	if c.sampler != nil {
		err = c.sampler.Close(sink)
	}
	c.capture, c.sampler = nil, nil
	return err
}

// explain keeps an empty or partial trace from passing for a whole one.
func (c *Collector) explain(seen cupti.Totals) {
	const workers = "workers under an existing Ray cluster or a container daemon do not inherit " + cupti.InjectionVariable +
		"; if they fork, try VLLM_WORKER_MULTIPROC_METHOD=spawn or the engine's equivalent"
	switch {
	case seen.Processes == 0:
		c.note("cuda_unused", "the command never used CUDA: no process loaded the collector (%s)", workers)
	case seen.Devices == 0 && seen.Failed == seen.Processes: // each has said why
	case seen.Devices == 0 && c.windowed:
		c.note("gpu_idle", "the command initialised CUDA, but ran nothing on a GPU while a window was open (check --delay, --duration and trace start)")
	case seen.Devices == 0:
		c.note("gpu_idle", "the command initialised CUDA, but ran nothing on a GPU (%s)", workers)
	case c.wantedGPUs > 1 && seen.GPUs < c.wantedGPUs:
		c.note("workers_missing", "the command asks for %d GPUs, but kernels were recorded on %d (others may be on other hosts; %s)", c.wantedGPUs, seen.GPUs, workers)
	}
}

func (c *Collector) note(code, format string, args ...any) {
	c.pending = append(c.pending, event.Notice{Code: code, Message: fmt.Sprintf(format, args...)})
}

func (c *Collector) tell(sink event.Sink) {
	for _, notice := range c.pending {
		notice.Time = event.Now()
		sink.Add(&notice)
	}
	c.pending = nil
}
