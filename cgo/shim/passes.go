package shim

import (
	"maps"
	"slices"

	"github.com/moeprobe/moeprobe/analysis/event"
)

// startupTokens is the size of llama.cpp's warm-up and of its server's self-test.
const startupTokens = 2

// maxSkippedLayers allows for a model's own draft layers, which its passes leave
// out, and for a last layer with no token to route.
const maxSkippedLayers = 4

// passes assembles the shim's records into steps of one model.
type passes struct {
	experts    map[int32]int32 // by block
	firstBlock int32
	topK       int32
	phaser     phaser
	threads    map[int32]*thread

	steps     int64
	strangers int // passes of some other graph, such as a draft model's
	warned    bool
	// maybeStartup is a small first step, which is a prompt only if the next one continues it.
	maybeStartup *event.Step
	serving      bool
}

type thread struct {
	batchPhase    event.Phase
	batchTokens   int32 // 0 if only the call was seen
	batchPasses   int
	outputsBefore int32

	open      bool
	step      event.Step
	inBatch   bool
	readBytes int64
	routing   []event.Routing
}

type ending struct {
	time            event.Time
	readBytes       int64
	inputs, outputs int32
	failed          bool
}

func newPasses(model *event.Model) *passes {
	p := &passes{
		experts: map[int32]int32{},
		topK:    int32(model.TopK),
		phaser:  phaser{previous: map[sequenceID]span{}},
		threads: map[int32]*thread{},
	}
	for _, layer := range slices.Backward(model.Layers()) {
		p.experts[int32(layer.Block)], p.firstBlock = int32(layer.Experts), int32(layer.Block)
	}
	return p
}

func (p *passes) thread(id int32) *thread {
	if p.threads[id] == nil {
		p.threads[id] = new(thread)
	}
	return p.threads[id]
}

func (p *passes) batch(id int32, context contextID, spans []span) {
	t := p.thread(id)
	t.batchPhase, t.batchTokens = p.phaser.ofBatch(context, spans)
	t.batchPasses = 0
}

func (p *passes) begin(id int32, header event.Header, stated event.Phase, inBatch bool, readBytes int64) {
	t := p.thread(id)
	t.open, t.inBatch, t.readBytes, t.routing = true, inBatch, readBytes, t.routing[:0]
	t.step = event.Step{Header: header, Phase: stated}
}

func (p *passes) route(id int32, routing event.Routing) {
	t := p.thread(id)
	// An architecture with grouped experts names its second selection like the first.
	if repeat := len(t.routing) > 0 && t.routing[len(t.routing)-1].Block == routing.Block; t.open && !repeat {
		t.routing = append(t.routing, routing)
	}
}

func (p *passes) end(id int32, end ending, sink event.Sink) {
	t := p.thread(id)
	if !t.open {
		return
	}
	t.open = false
	stated := t.step.Phase != 0
	if !p.fits(t, stated, !end.failed, sink) {
		if !end.failed {
			p.strangers++
		}
		return
	}
	step := t.step
	p.steps++
	step.Step, step.Duration, step.Unfinished = p.steps, end.time.Sub(step.Time), end.failed
	step.KernelReadBytes = max(0, end.readBytes-t.readBytes)
	for i := range t.routing {
		routing := &t.routing[i]
		step.Tokens = max(step.Tokens, int32(len(routing.Experts))/routing.TopK)
		routing.Step = step.Step
		sink.Add(routing)
	}
	if stated {
		step.Tokens = end.inputs
		sink.Add(&step)
		return
	}
	if len(p.experts) == 1 { // a last layer routes only the tokens that want an output
		step.Tokens = max(step.Tokens, end.inputs)
	}
	sameCall := t.inBatch && t.batchPasses > 0
	if !t.inBatch || t.batchTokens == 0 && !sameCall {
		t.batchPhase, t.batchTokens = phaseOfGraph(step.Tokens, end.outputs, t.outputsBefore), 0
	}
	step.Phase, t.outputsBefore = t.batchPhase, end.outputs
	t.batchPasses++
	p.release(step, sameCall, max(step.Tokens, t.batchTokens) <= startupTokens, t.routing[0].TopK, sink)
}

// fits says whether a pass ran the model, and not a draft, an encoder or a cache shift.
func (p *passes) fits(t *thread, stated, finished bool, sink event.Sink) bool {
	if !stated && (len(t.routing) == 0 || t.routing[0].Block != p.firstBlock) {
		return false
	}
	if !stated && finished && len(t.routing)+maxSkippedLayers < len(p.experts) {
		return false
	}
	for _, routing := range t.routing {
		experts, known := p.experts[routing.Block]
		if known && !slices.ContainsFunc(routing.Experts, func(id int32) bool { return id < 0 || id >= experts }) {
			continue
		}
		if !p.warned {
			p.warned = true
			sink.Add(&event.Notice{Header: routing.Header, Code: "foreign_routing", Message: "some passes chose layers or experts " +
				"that the model does not have, and were left out (check that -m names the model that the engine runs)"})
		}
		return false
	}
	return true
}

// release passes a step on, unless it may be one that the engine runs for itself at start.
func (p *passes) release(step event.Step, sameCall, small bool, topK int32, sink event.Sink) {
	if !p.serving && small && topK == p.experts[p.firstBlock] && topK != p.topK {
		step.Phase = event.PhaseWarmup // older builds warm every expert
	}
	continues := sameCall || step.Phase == event.PhaseDecode
	p.settleStartup(continues, sink)
	if !p.serving && small && !continues && step.Phase == event.PhasePrefill {
		p.maybeStartup = &step
		return
	}
	p.serving = p.serving || step.Phase != event.PhaseWarmup
	sink.Add(&step)
}

func (p *passes) settleStartup(wasPrompt bool, sink event.Sink) {
	if p.maybeStartup == nil {
		return
	}
	if !wasPrompt {
		p.maybeStartup.Phase = event.PhaseWarmup
	}
	sink.Add(p.maybeStartup)
	p.maybeStartup = nil
}

// finish ends the passes in which the engine died.
func (p *passes) finish(now event.Time, sink event.Sink) {
	for _, id := range slices.Sorted(maps.Keys(p.threads)) {
		p.end(id, ending{time: now, failed: true}, sink)
	}
	p.settleStartup(false, sink)
}
