package shim

import "github.com/moeprobe/moeprobe/analysis/event"

// span is neighbouring tokens of one sequence in a batch.
type span struct {
	sequence      int32
	firstPosition int32 // -1 if left to llama.cpp
	tokens        int32
	outputs       int32
}

type contextID struct {
	process int32
	address uint64
}

type sequenceID struct {
	context  contextID
	sequence int32
}

// phaser tells prefill from decode, which a count of tokens cannot: the last
// part of a prompt may be one token, and a decode pass may serve many slots.
type phaser struct {
	previous map[sequenceID]span
}

// ofBatch classifies one call of llama_decode.
func (p *phaser) ofBatch(context contextID, spans []span) (phase event.Phase, tokens int32) {
	whole := map[int32]span{}
	for _, s := range spans {
		tokens += s.tokens
		if first, ok := whole[s.sequence]; ok {
			s = span{s.sequence, first.firstPosition, first.tokens + s.tokens, first.outputs + s.outputs}
		}
		whole[s.sequence] = s
	}
	generating := 0
	for sequence, s := range whole {
		id := sequenceID{context, sequence}
		before, seen := p.previous[id]
		// A sequence that forks from a shared prompt has no batch of its own before.
		if seen && s.continues(before) || !seen && s.tokens == 1 && s.outputs == 1 && s.firstPosition > 0 {
			generating++
		}
		p.previous[id] = s
	}
	switch generating {
	case 0:
		return event.PhasePrefill, tokens
	case len(whole):
		return event.PhaseDecode, tokens
	}
	return event.PhaseMixed, tokens
}

// continues says whether s holds tokens that were sampled, or drafted, after before.
func (s span) continues(before span) bool {
	if s.outputs != s.tokens || before.outputs == 0 {
		return false
	}
	if s.firstPosition < 0 || before.firstPosition < 0 {
		return s.tokens == 1
	}
	// A rejected draft steps back into the batch before.
	follows := s.firstPosition > before.firstPosition && s.firstPosition <= before.firstPosition+before.tokens
	return follows && s.tokens <= maxDraftTokens
}

// maxDraftTokens is more than a draft holds, and less than a batch of llama-perplexity.
const maxDraftTokens = 64

// phaseOfGraph is the best guess where the batch was not seen: generated tokens
// all want an output, and follow a pass that gave one.
func phaseOfGraph(tokens, outputs, outputsBefore int32) event.Phase {
	if outputs == tokens && outputsBefore > 0 && tokens <= maxDraftTokens {
		return event.PhaseDecode
	}
	return event.PhasePrefill
}
