// Package routing counts which experts a run's routers chose.
package routing

import (
	"math"
	"slices"

	"github.com/moeprobe/moeprobe/analysis/event"
)

// Result covers the finished prefill and decode passes of one run.
type Result struct {
	Run        int     `json:"run"`
	Tokens     int64   `json:"tokens"`
	Selections int64   `json:"selections"`
	Layers     []Layer `json:"layers"`
}

// Layer is the load on one layer's experts. Its figures are nil if it routed nothing.
type Layer struct {
	Layer       int      `json:"layer"`
	Name        string   `json:"name,omitempty"` // the engine's own, if the run has no model
	Counts      []int64  `json:"counts"`
	EntropyBits *float64 `json:"entropy_bits"`
	MaxOverMean *float64 `json:"max_over_mean"`
}

// Analyse reads one run, whose model must be sound if it has one. It returns nil if the run has no routing.
func Analyse(source event.Source, run int) (*Result, error) {
	layers, err := layersOf(source, run)
	if len(layers) == 0 {
		return nil, err
	}
	result := &Result{Run: run + 1, Layers: layers}
	counts := map[int32][]int64{}
	for _, layer := range layers {
		counts[int32(layer.Layer)] = layer.Counts
	}
	ignored := map[int64]bool{}
	err = source.Scan(run, func(e event.Event) {
		switch e := e.(type) {
		case *event.Step:
			if e.Phase == event.PhaseWarmup || e.Unfinished || e.Inferred {
				ignored[e.Step] = true
			} else {
				result.Tokens += int64(e.Tokens)
			}
		case *event.Routing:
			if !ignored[e.Step] {
				result.Selections += count(counts[e.Block], e.Experts)
			}
		}
	}, event.KindStep, event.KindRouting)
	if err != nil || result.Selections == 0 {
		return nil, err
	}
	for i := range result.Layers {
		result.Layers[i].summarise()
	}
	return result, nil
}

func count(counts []int64, experts []int32) (counted int64) {
	for _, expert := range experts {
		if expert >= 0 && int(expert) < len(counts) {
			counts[expert]++
			counted++
		}
	}
	return counted
}

func (l *Layer) summarise() {
	var total, entropy float64
	for _, n := range l.Counts {
		total += float64(n)
	}
	if total == 0 {
		return
	}
	for _, n := range l.Counts {
		if share := float64(n) / total; share > 0 {
			entropy -= share * math.Log2(share)
		}
	}
	l.EntropyBits = &entropy
	l.MaxOverMean = new(float64(slices.Max(l.Counts)) * float64(len(l.Counts)) / total)
}
