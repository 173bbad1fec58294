package routing

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/moeprobe/moeprobe/analysis/event"
	"github.com/moeprobe/moeprobe/internal/testenv"
)

func TestCountsLeaveOutWarmupAndUnfinishedPasses(t *testing.T) {
	model := &event.Model{Tensors: []event.Tensor{{Block: 1, Role: event.RoleExpert, Slices: 4}, {Block: 2, Role: event.RoleExpert, Slices: 4}}}
	source := &testenv.Source{Run: event.Run{Model: model}}
	pass := func(step event.Step, experts ...int32) {
		step.Step = int64(len(source.Events))
		step.Time, step.Tokens = event.Time(step.Step), int32(len(experts)/2)
		source.Events = append(source.Events, &step, &event.Routing{Header: step.Header, Block: 1, TopK: 2, Experts: experts})
	}
	pass(event.Step{Phase: event.PhaseWarmup}, 2, 3)
	pass(event.Step{Phase: event.PhasePrefill}, 0, 1)
	pass(event.Step{Phase: event.PhaseDecode}, 0, 2)
	pass(event.Step{Phase: event.PhaseDecode, Unfinished: true}, 2, 3)

	got, err := Analyse(source, 0)
	want := &Result{Run: 1, Tokens: 2, Selections: 4, Layers: []Layer{
		{Layer: 1, Counts: []int64{2, 1, 1, 0}, EntropyBits: new(1.5), MaxOverMean: new(2.0)},
		{Layer: 2, Counts: []int64{0, 0, 0, 0}},
	}}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}
