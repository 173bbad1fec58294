package routing

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/moeprobe/moeprobe/analysis/event"
)

// Far above any real model, and within memory whatever a damaged recording claims.
const (
	maxLayers  = 1 << 12
	maxExperts = 1 << 22 // in all layers
)

// layersOf returns a run's layers in ascending order, with nothing counted yet.
func layersOf(source event.Source, run int) ([]Layer, error) {
	model := source.Runs()[run].Model
	if model == nil {
		return announcedLayers(source, run)
	}
	var layers []Layer
	for _, layer := range model.Layers() {
		layers = append(layers, Layer{Layer: layer.Block, Counts: make([]int64, layer.Experts)})
	}
	return layers, nil
}

func announcedLayers(source event.Source, run int) ([]Layer, error) {
	var layers []Layer
	var total int64
	known := map[int32]bool{}
	tooMany := false
	err := source.Scan(run, func(e event.Event) {
		router := e.(*event.Router)
		if known[router.Block] || router.Experts <= 0 || tooMany {
			return
		}
		known[router.Block] = true
		total += int64(router.Experts)
		if tooMany = len(known) > maxLayers || total > maxExperts; !tooMany {
			layers = append(layers, Layer{Layer: int(router.Block), Name: router.Name, Counts: make([]int64, router.Experts)})
		}
	}, event.KindRouter)
	if err != nil {
		return nil, err
	}
	if tooMany {
		return nil, fmt.Errorf("run %d has more than %d routers or %d experts, so it is damaged", run+1, maxLayers, maxExperts)
	}
	slices.SortFunc(layers, func(a, b Layer) int { return cmp.Compare(a.Layer, b.Layer) })
	return layers, nil
}
