package family

// labelChoices decides which general softmax, top-k and sort kernels choose
// experts or tokens, by what consumes their result.
func (s *stretch) labelChoices(g gap) {
	if s.first(g.from, g.to, roleChoice) == g.to {
		return
	}
	feedForwardEnd := g.to
	if g.afterAttention {
		feedForwardEnd = s.feedForwardEnd(g)
	}
	var consumer role
	for i := g.to - 1; i >= g.from; i-- {
		chooses := s.is(i, roleSort) && !s.is(i, roleFlat) && i < feedForwardEnd && (feedForwardEnd < g.to || consumer == roleGemm)
		switch {
		case s.is(i, roleChoice) && consumer == roleSampler:
			s.place(i, Sampler, roleSampler)
		case s.is(i, roleChoice) && (consumer == roleMoE || chooses):
			s.place(i, MoERouter, roleMoE)
			consumer = roleMoE
		case s.is(i, roleMoE):
			consumer = roleMoE
		case s.is(i, roleSampler):
			consumer = roleSampler
		case s.is(i, roleGemm):
			consumer = roleGemm
		case s.is(i, roleNorm) && consumer == roleGemm:
			consumer = 0
		}
	}
}

// labelMoEBlocks finds each run from a first MoE kernel to the next norm, and
// labels the gate before it and the general kernels in it.
func (s *stretch) labelMoEBlocks(g gap) {
	for from := g.from; ; {
		start := s.first(from, g.to, roleMoE)
		if start == g.to {
			return
		}
		end := s.blockEnd(start, g.to)
		routes := s.labels[start].Family == MoERouter && !s.is(start, roleSum)
		if routes && s.first(start, end, roleGate) == end {
			s.labelGate(from, start, g.afterAttention && from == g.from)
		}
		s.labelExperts(start, end, routes)
		from = end
	}
}

// blockEnd returns the next norm or, where MoE layers run back to back without one, the next gate.
func (s *stretch) blockEnd(start, to int) int {
	summed := -1
	worked := false
	for i := start + 1; i < to; i++ {
		switch {
		case s.is(i, roleNorm):
			return i
		case s.is(i, roleSum) && worked:
			summed = i
		case s.labels[i].Family == MoERouter && summed >= 0 && s.kernels[i].Name == s.kernels[start].Name:
			return summed + 1
		case s.is(i, roleGemm) || s.labels[i].Family == MoEGemm:
			worked = true
		}
	}
	return to
}

// labelGate finds the gate among the products between the last norm and the first routing kernel.
func (s *stretch) labelGate(from, routing int, afterAttention bool) {
	norm := s.last(from, routing, roleNorm)
	if norm < from && afterAttention {
		norm = s.first(from, routing, roleGemm) // the output projection is no candidate
	}
	gate := s.gateAmong(norm+1, routing, true)
	if gate < 0 {
		gate = s.gateAmong(norm+1, routing, false)
	}
	if gate >= 0 {
		s.place(gate, MoERouter, roleMoE|roleGate)
	}
}

// gateAmong returns the last product of the range, or -1. A shared expert (product,
// activation, product) may run before the gate or after it, and is passed over.
func (s *stretch) gateAmong(from, routing int, ownStream bool) int {
	gate, previous := -1, -1
	activated := false
	for i := from; i < routing; i++ {
		switch {
		case ownStream && !s.sameStream(i, routing):
		case s.is(i, roleActivation) && previous >= 0:
			return previous
		case s.is(i, roleActivation):
			gate, activated = -1, true
		case s.is(i, roleGemm) && activated:
			activated = false
		case s.is(i, roleGemm):
			gate, previous = i, gate
		}
	}
	return gate
}

// labelExperts labels the general products of a block that are routed experts', and the weighted sum.
func (s *stretch) labelExperts(start, end int, routes bool) {
	found := s.labelIndexedExperts(start, end)
	if !found && routes {
		found = s.labelGeneralExperts(start, end, true) || s.labelGeneralExperts(start, end, false)
	}
	afterExperts := false
	for i := start; i < end; i++ {
		afterExperts = afterExperts || found && s.labels[i].Family == MoEGemm
		if s.is(i, roleChoice) || afterExperts && s.is(i, roleSum) {
			s.place(i, MoERouter, roleMoE)
		}
	}
}

// labelIndexedExperts labels ggml's products, which show whether they take
// expert ids. It reports whether the block has experts, by that or by name.
func (s *stretch) labelIndexedExperts(start, end int) (found bool) {
	indexed := false
	for i := start; i < end; i++ {
		if s.is(i, roleGemm) {
			if indexed || s.is(i, roleRows) && s.kernels[i].Grid[1] > 1 {
				s.place(i, MoEGemm, roleMoE)
			}
			indexed = false
		}
		if s.labels[i].Family == MoEGemm {
			found, indexed = true, false
		}
		indexed = indexed || s.is(i, roleIndex)
	}
	return found
}

// labelGeneralExperts labels the products up to the last weighted sum. Those after
// it are a shared expert's, as are those on another stream while the router's has some.
func (s *stretch) labelGeneralExperts(start, end int, ownStream bool) (found bool) {
	first := s.first(start, end, roleGemm)
	if sum := s.last(first, end, roleSum); sum > first {
		end = sum
	}
	for i := first; i < end; i++ {
		// These would have shown their ids. Their experts may well be on the CPU.
		knownDense := s.is(i, roleIndexed) || s.is(i, roleRows) && s.kernels[i].Grid[1] == 1
		if s.is(i, roleGemm) && !knownDense && (!ownStream || s.sameStream(i, start)) {
			s.place(i, MoEGemm, roleMoE)
			found = true
		}
	}
	return found
}
