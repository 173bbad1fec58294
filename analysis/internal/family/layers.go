package family

import "time"

const (
	// layerGemms is the fewest products between two layers' attention where no norm is
	// known: output, up, down and QKV. Prefill and decode attention of one layer have fewer between them.
	layerGemms = 4
	// headFactor is how much larger than a layer's first products the output head is taken to be.
	headFactor = 4
	// habitLayers is how many layers in a row must run attention once for that to be the model's habit.
	habitLayers = 6
)

// gap is the kernels between two main attention kernels, or between one and an end of the stretch.
// Most hold the second half of one layer and the opening of the next.
type gap struct {
	from, to                        int
	afterAttention, beforeAttention bool
}

// labelGaps applies the rules of position gap by gap, and numbers the layers.
func (s *stretch) labelGaps() {
	layer := -1
	var opening gap // of the latest layer
	singles := 0    // layers in a row with one main kernel
	for from, n := 0, len(s.kernels); from <= n; {
		to := s.first(from, n, roleMain)
		g := gap{from, to, from > 0, to < n}
		from = to + 1

		s.labelChoices(g)
		s.labelMoEBlocks(g)
		if g.afterAttention && g.beforeAttention && !s.separatesLayers(g) {
			// ROCm's profiler can report a graph's kernels out of order, and so two layers' attention together.
			disordered := singles > habitLayers && layer >= habitLayers && s.kernels[g.from-1].Name == s.kernels[to].Name
			if !disordered {
				singles = 0
				s.setLayer(g.from, to+1, layer)
				continue
			}
		}
		singles++
		end := s.last(g.from, to, roleMoE) + 1
		if g.afterAttention {
			end = s.layerEnd(g)
			s.setLayer(g.from, end, layer)
		}
		start, newPass := to, true
		if g.beforeAttention {
			start, newPass = s.layerStart(g, end, opening)
			if layer++; newPass {
				layer = 0
			}
			s.setLayer(start, to+1, layer)
			s.placeAll(max(start, s.last(start, to, roleNorm)), to, roleSort, Attention) // sparse attention picks its keys
			opening = gap{from: start, to: to}
		}
		if g.afterAttention && newPass {
			s.placeAll(s.first(end, start, roleGemm), start, roleChoice, Sampler)
		}
	}
}

func (s *stretch) setLayer(from, to, layer int) {
	for i := from; i < to; i++ {
		s.labels[i].Layer = layer
	}
}

func (s *stretch) placeAll(from, to int, roles role, family Family) {
	for i := s.first(from, to, roles); i < to; i = s.first(i+1, to, roles) {
		s.place(i, family, 0)
	}
}

func (s *stretch) separatesLayers(g gap) bool {
	gemms, normed := 0, false
	for i := g.from; i < g.to; i++ {
		switch {
		case s.is(i, roleMoE|roleSampler):
			return true
		case s.is(i, roleGemm):
			if gemms++; normed || gemms == layerGemms {
				return true
			}
		case s.is(i, roleNorm):
			normed = gemms > 0
		}
	}
	return false
}

// feedForwardStart returns the norm after attention's output projection, or g.to.
func (s *stretch) feedForwardStart(g gap) int {
	return s.first(s.first(g.from, g.to, roleGemm), g.to, roleNorm)
}

// feedForwardEnd returns the first norm after two products, or after a product
// and a choice of experts that run elsewhere; or g.to.
func (s *stretch) feedForwardEnd(g gap) int {
	const work = roleGemm | roleMoE | roleSampler
	first := s.first(s.feedForwardStart(g), g.to, work)
	second := s.first(first+1, g.to, work|roleSort)
	end := s.first(second, g.to, roleNorm|roleSampler)
	if end < g.to && s.is(end, roleSampler) {
		return g.to
	}
	return end
}

// layerEnd returns the first kernel after the layer whose attention precedes the gap.
func (s *stretch) layerEnd(g gap) int {
	lastMoE := s.last(g.from, g.to, roleMoE)
	for i := lastMoE; i >= g.from; i-- {
		if s.labels[i].Family == MoEGemm { // routing bookkeeping may come as late as the next pass
			lastMoE = i
			break
		}
	}
	sampler := s.first(g.from, g.to, roleSampler)
	goesOn := g.beforeAttention || sampler < g.to // else the stretch may end inside the layer
	var end int
	if lastMoE >= g.from {
		end = s.first(lastMoE+1, g.to, roleNorm)
	} else if end = s.feedForwardEnd(g); end == g.to && goesOn {
		end = s.feedForwardStart(g) // a layer of attention alone
	}
	if end < g.to {
		return end
	}
	// With no norm to go by, the last product is the head or the next layer's QKV.
	from := max(g.from, lastMoE+1)
	if product := s.last(from, sampler, roleGemm); product >= from && goesOn {
		return product
	}
	return g.to
}

// layerStart returns the first kernel of the layer whose attention follows the
// gap, and whether that layer opens a pass. The layer before stopped at end.
func (s *stretch) layerStart(g gap, end int, previous gap) (start int, newPass bool) {
	norm := -1 // the next one, unless a product comes first
	for i := s.last(end, g.to, roleGemm); i >= end; i-- {
		if s.is(i, roleNorm) {
			norm = i
		} else if s.is(i, roleGemm) {
			norm = -1
		}
		// A scheduler gathers rows too, at any time, on a stream of its own.
		feedsNorm := norm >= 0 && i > end && s.sameStream(i, norm)
		if s.is(i, roleSampler) || feedsNorm && s.is(i, roleEmbedding|roleChoice) {
			return s.first(i, g.to, roleNorm|roleGemm), true
		}
	}
	if !g.afterAttention {
		return s.first(end, g.to, roleNorm|roleGemm), true
	}
	// llama.cpp samples and embeds on the CPU, so only the output head marks its passes.
	head := s.first(end, g.to, roleGemm)
	norm = s.first(head+1, g.to, roleNorm|roleGemm)
	if s.first(norm, g.to, roleGemm) == g.to || !s.is(norm, roleNorm) {
		return end, false
	}
	lastTokens := s.first(end+1, head, roleEmbedding)
	if lastTokens < head && s.sameStream(lastTokens, head) || s.dwarfs(head, previous) {
		return norm, true
	}
	return end, false
}

// dwarfs reports whether a product is unlike all those that opened a layer, and far larger.
// One that merely ran slowly has the name and grid of its fellow.
func (s *stretch) dwarfs(product int, opening gap) bool {
	k := &s.kernels[product]
	var longest time.Duration
	var widest int64
	for i := s.first(opening.from, opening.to, roleGemm); i < opening.to; i = s.first(i+1, opening.to, roleGemm) {
		other := &s.kernels[i]
		if other.Grid == k.Grid && other.Name == k.Name {
			return false
		}
		longest, widest = max(longest, other.Duration), max(widest, int64(other.Grid[0]))
	}
	if s.is(product, roleRows) && k.Grid[0] > 0 && widest > 0 {
		return int64(k.Grid[0]) >= headFactor*widest
	}
	return longest > 0 && k.Duration >= headFactor*longest
}
