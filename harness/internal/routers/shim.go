package routers

import (
	"fmt"

	"github.com/moeprobe/moeprobe/analysis/event"
	"github.com/moeprobe/moeprobe/harness/internal/collect"
)

// shim watches llama.cpp, and describes its layers to a run that has no Model.
type shim struct {
	collect.Shim
	announced bool
}

// Drain implements collect.Collector.
func (s *shim) Drain(sink event.Sink) error {
	s.announce(sink)
	return s.Shim.Drain(sink)
}

// Close implements collect.Collector.
func (s *shim) Close(sink event.Sink) error {
	s.announce(sink)
	return s.Shim.Close(sink)
}

func (s *shim) announce(sink event.Sink) {
	if s.announced {
		return
	}
	s.announced = true
	for _, layer := range s.Model.Layers() {
		sink.Add(&event.Router{
			Header: event.Header{Time: event.Now()},
			Block:  int32(layer.Block), Experts: int32(layer.Experts), Name: fmt.Sprint("blk.", layer.Block),
		})
	}
}

func (s *shim) missing() string { return s.Missing }
