package routingtrace

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/moeprobe/moeprobe/analysis/event"
	"github.com/moeprobe/moeprobe/internal/testenv"
)

type byPhase struct{ Prefill, Decode int }

func (c *byPhase) add(phase event.Phase, n int) {
	if phase == event.PhasePrefill {
		c.Prefill += n
	} else {
		c.Decode += n
	}
}

type counts struct {
	File             string
	Layers, Experts  int
	TopK             int `json:"top_k"`
	Tokens           byPhase
	Selections       byPhase
	EmptyLists       int   `json:"empty_layer_lists"`
	DistinctExperts  int   `json:"distinct_experts"`
	TotalExpertBytes int64 `json:"total_expert_bytes"`
}

func count(file string, tr trace) counts {
	c := counts{File: file, Layers: tr.Header.Layers, Experts: tr.Header.Experts, TopK: tr.Header.TopK}
	for _, size := range tr.Header.ExpertBytes {
		c.TotalExpertBytes += size * int64(c.Experts)
	}
	seen := map[[2]int]bool{}
	for _, token := range tr.Tokens {
		c.Tokens.add(token.Phase, 1)
		for layer, ids := range token.Experts {
			c.Selections.add(token.Phase, len(ids))
			if len(ids) == 0 {
				c.EmptyLists++
			}
			for _, id := range ids {
				seen[[2]int{layer, int(id)}] = true
			}
		}
	}
	c.DistinctExperts = len(seen)
	return c
}

func TestCorpusCounts(t *testing.T) {
	content, err := os.ReadFile(testenv.Corpus(t, "routing/expected.json"))
	if err != nil {
		t.Fatal(err)
	}
	var expected struct{ Traces []counts }
	if err := json.Unmarshal(content, &expected); err != nil || len(expected.Traces) < 3 {
		t.Fatalf("%d traces: %v", len(expected.Traces), err)
	}
	for _, want := range expected.Traces {
		tr, err := read(testenv.Corpus(t, "routing/"+want.File))
		if got := count(want.File, tr); got != want || tr.CutOff || err != nil {
			t.Errorf("got %+v, want %+v; cut off %t: %v", got, want, tr.CutOff, err)
		}
	}
}
