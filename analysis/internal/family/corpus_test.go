package family

import (
	"cmp"
	"encoding/json"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moeprobe/moeprobe/analysis/internal/input"
	"github.com/moeprobe/moeprobe/internal/testenv"
)

// The profiler put some of this trace's kernels into neighbouring layers.
const disorderedTrace = "sglang-r1-distill-mi300x-decode"

var corpusLayers = map[string]int{
	"vllm-gptoss-b200-eager":           36,
	"vllm-gptoss-rocm-piecewise":       24,
	"sglang-qwen3-30b-a3b-b300-decode": 48,
	"sglang-r1-distill-mi300x-decode":  32,
	"sglang-qwen3-8b-mi300x-decode":    36,
}

func corpusJSON(t testing.TB, name string, into any) {
	t.Helper()
	file, err := input.Open(testenv.Corpus(t, path.Join("gpu", name)))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	if err := json.NewDecoder(file).Decode(into); err != nil {
		t.Fatal(err)
	}
}

func corpusKernels(t testing.TB, trace string) []Kernel {
	t.Helper()
	type traceEvent struct {
		Cat, Name string
		Ts, Dur   float64
		Args      json.RawMessage
	}
	var file struct{ TraceEvents []traceEvent }
	corpusJSON(t, "kineto/"+trace+".json.gz", &file)
	slices.SortStableFunc(file.TraceEvents, func(a, b traceEvent) int { return cmp.Compare(a.Ts, b.Ts) })
	var kernels []Kernel
	names := map[string]string{} // importers share each name's bytes too
	for _, e := range file.TraceEvents {
		if e.Cat != "kernel" {
			continue
		}
		names[e.Name] = cmp.Or(names[e.Name], e.Name)
		k := Kernel{Name: names[e.Name], Duration: time.Duration(math.Round(e.Dur * 1000))}
		if err := json.Unmarshal(e.Args, &k); err != nil { // stream, grid and block
			t.Fatal(err)
		}
		kernels = append(kernels, k)
	}
	return kernels
}

func TestCorpusFamilies(t *testing.T) {
	var expected struct {
		Traces []struct {
			File     string
			Labelled struct {
				Families map[string]struct {
					Ns float64 `json:"kernel_ns"`
				}
			} `json:"model_labelled"`
		}
	}
	corpusJSON(t, "expected.json", &expected)
	checked := 0
	for _, trace := range expected.Traces {
		if trace.Labelled.Families == nil {
			continue
		}
		checked++
		kernels := corpusKernels(t, strings.TrimSuffix(path.Base(trace.File), ".json.gz"))
		var got [Count]float64
		var total, worst float64
		for i, label := range labelAll(t, kernels) {
			got[label.Family] += float64(kernels[i].Duration)
			total += float64(kernels[i].Duration)
		}
		if got[Unknown] > 0.03*total {
			t.Errorf("%s: %.0f of %.0f ns are unclassified", trace.File, got[Unknown], total)
		}
		for f := Attention; f < Count; f++ {
			want := trace.Labelled.Families[f.String()].Ns
			worst = max(worst, math.Abs(got[f]-want))
			if math.Abs(got[f]-want) > max(0.02*want, 0.002*total) {
				t.Errorf("%s: %v has %.0f ns, want %.0f", trace.File, f, got[f], want)
			}
		}
		t.Logf("%s: %.0f ns unclassified; the worst family is %.0f ns off", trace.File, got[Unknown], worst)
	}
	if checked != len(corpusLayers) {
		t.Errorf("checked %d traces, want %d", checked, len(corpusLayers))
	}
}

func TestCorpusLayers(t *testing.T) {
	for trace, layers := range corpusLayers {
		kernels := corpusKernels(t, trace)
		labels := labelAll(t, kernels)
		sizes := map[int]int{}
		for i, label := range labels {
			if kernels[i].Stream == kernels[len(kernels)-1].Stream { // a scheduler's kernels fall anywhere
				sizes[label.Layer]++
			}
		}
		if len(sizes) != layers+1 || sizes[layers-1] == 0 {
			t.Errorf("%s: kernels by layer are %v, want %d layers and a rest", trace, sizes, layers)
		}
		for layer := range layers {
			if trace == disorderedTrace {
				break
			}
			// A compiler moves a cast across the boundary.
			if difference := sizes[layer] - sizes[layers/2]; difference < -1 || difference > 1 {
				t.Errorf("%s: layer %d has %d kernels, the middle one %d", trace, layer, sizes[layer], sizes[layers/2])
			}
		}
		if got := labelAll(t, slices.Repeat(kernels, 3)); !slices.Equal(got, slices.Repeat(labels, 3)) {
			t.Errorf("%s: three passes in one stretch are not labelled as each is alone", trace)
		}
	}
}

func TestCorpusNames(t *testing.T) {
	table, err := os.ReadFile(testenv.Corpus(t, "gpu/kernels.tsv"))
	if err != nil {
		t.Fatal(err)
	}
	rules, rows := load(t, ""), 0
	for line := range strings.Lines(string(table)) {
		fields := strings.Split(strings.TrimSpace(line), "\t")
		if line[0] == '#' || fields[0] == "family" {
			continue
		}
		rows++
		got := rules.ByName(fields[3])
		if got.Family.String() != fields[0] || fields[1] != "-" && !got.Ambiguous {
			t.Errorf("got %+v, want %s (also %s)", got, fields[0], fields[1])
		}
	}
	if rows < 100 {
		t.Errorf("read only %d names", rows)
	}
}

func BenchmarkLabel(b *testing.B) {
	kernels := corpusKernels(b, "sglang-qwen3-30b-a3b-b300-decode")
	rules, labels := load(b, ""), make([]Label, len(kernels))
	rules.Label(kernels, labels)
	b.ReportAllocs()
	for b.Loop() {
		rules.Label(kernels, labels)
	}
	b.ReportMetric(float64(b.N*len(kernels))/b.Elapsed().Seconds(), "kernels/s")
}
