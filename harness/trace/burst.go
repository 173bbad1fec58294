package trace

import (
	"github.com/moeprobe/moeprobe/analysis/event"
	"github.com/moeprobe/moeprobe/analysis/recording"
)

// workPerCommit is well below a chunk's worth.
const workPerCommit = 2048

// burstWriter also commits within a burst of GPU work. The chunks then stay
// small enough for the processor's cache, and are encoded much faster.
type burstWriter struct {
	recorder *recording.Writer
	work     int
}

func (w *burstWriter) Add(e event.Event) {
	w.recorder.Add(e)
	if _, isWork := e.(*event.Work); isWork {
		if w.work++; w.work%workPerCommit == 0 {
			_ = w.recorder.Commit() // the next one reports the same failure
		}
	}
}
