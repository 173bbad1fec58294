// Package collect defines what watches an engine from inside its processes or beside them.
package collect

import (
	"github.com/moeprobe/moeprobe/analysis/event"
	"github.com/moeprobe/moeprobe/harness/internal/launcher"
)

// Collector watches one run. One goroutine calls all of its methods.
type Collector interface {
	// Attach adds to spec the variables and files that the engine must get.
	Attach(spec *launcher.Spec) error
	// Drain passes on what has happened since the last call. It is called every 100 ms or sooner.
	Drain(sink event.Sink) error
	// Close passes on what remains once the engine has ended, or never started.
	Close(sink event.Sink) error
}
