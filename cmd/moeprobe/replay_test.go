package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/moeprobe/moeprobe/analysis/event"
	"github.com/moeprobe/moeprobe/analysis/gguf"
	"github.com/moeprobe/moeprobe/analysis/routingtrace"
	"github.com/moeprobe/moeprobe/internal/testenv"
)

// chosen returns how often a trace chooses each expert of each layer, in all and in decode.
func chosen(t testing.TB, path string) (all, decode [][]int64) {
	trace := must(routingtrace.Open(path))
	defer func() { _ = trace.Close() }()
	for range trace.Header().Layers {
		all, decode = append(all, make([]int64, trace.Header().Experts)), append(decode, make([]int64, trace.Header().Experts))
	}
	for trace.Scan() {
		for layer, experts := range trace.Token().Experts {
			for _, expert := range experts {
				all[layer][expert]++
				if trace.Token().Phase == event.PhaseDecode {
					decode[layer][expert]++
				}
			}
		}
	}
	if trace.Err() != nil {
		t.Fatal(trace.Err())
	}
	return all, decode
}

// touchedBytes returns, for each expert, its bytes on the pages that the chosen experts lie on.
func touchedBytes(model *event.Model, counts [][]int64) [][]int64 {
	page := int64(os.Getpagesize())
	eachPage := func(visit func(layer, expert int, page [2]int64, bytes int64)) {
		for _, tensor := range model.Tensors {
			for expert := range tensor.Slices {
				size := tensor.Size / int64(tensor.Slices)
				start := tensor.Offset + int64(expert)*size
				for at := start; at < start+size; at = (at/page + 1) * page {
					visit(tensor.Block, expert, [2]int64{int64(tensor.File), at / page}, min(start+size, (at/page+1)*page)-at)
				}
			}
		}
	}
	touched := map[[2]int64]bool{}
	eachPage(func(layer, expert int, page [2]int64, _ int64) {
		touched[page] = touched[page] || counts[layer][expert] > 0
	})
	var result [][]int64
	for _, layer := range counts {
		result = append(result, make([]int64, len(layer)))
	}
	eachPage(func(layer, expert int, page [2]int64, bytes int64) {
		if touched[page] {
			result[layer][expert] += bytes
		}
	})
	return result
}

// wantReplayed checks a replay without read-ahead or a limit, which reads each touched page once.
func wantReplayed(t *testing.T, doc *document, model, trace string) {
	t.Helper()
	all, _ := chosen(t, trace)
	want := touchedBytes(must(gguf.Open(model)), all)
	run := doc.Offload.Runs[0]
	if len(run.Layers) != len(want) || run.Misses.Capacity != 0 {
		t.Fatalf("%d layers in %v", len(run.Layers), run)
	}
	for i, layer := range run.Layers {
		if !slices.Equal(layer.ExpertRunBytes, want[i]) || !slices.Equal(doc.Routing.Layers[i].Counts, all[i]) {
			t.Fatalf("layer %d: bytes %v, want %v; counts %v, want %v", i, layer.ExpertRunBytes, want[i], doc.Routing.Layers[i].Counts, all[i])
		}
	}
}

func TestReplayChargesEachExpertExactlyWhatWasTouched(t *testing.T) {
	needs(t, "ebpf", "shim")
	w := newWorkspace(t, 3, 96, 2, 192, 160)
	t.Run("one file", func(t *testing.T) {
		wantReplayed(t, w.offload(t, "--mem", "max", "--replay", w.trace, "--engine-arg", "--no-readahead"), w.model, w.trace)
	})
	t.Run("split", func(t *testing.T) {
		prefix := filepath.Join(w.dir, "part")
		if log, err := exec.Command(testenv.Llama(t, "llama-gguf-split"), "--split-max-tensors", "11", w.model, prefix).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, log)
		}
		parts := must(filepath.Glob(prefix + "*"))
		split := workspace{model: parts[1], recording: w.recording}
		wantReplayed(t, split.offload(t, "--mem", "max", "--replay", w.trace, "--engine-arg=--no-readahead"), parts[0], w.trace)

		_ = os.Remove(parts[2])
		p := start(t, split.arguments("--mem", "max", "--replay", w.trace)...)
		p.finish(t, 1)
		if said := p.stderr.String(); !strings.Contains(said, filepath.Base(parts[2])) || strings.Count(said, "\n") != 1 {
			t.Errorf("a missing shard: %s", said)
		}
	})
}

func TestReplayOfRealRouting(t *testing.T) {
	trace := testenv.Corpus(t, "routing/gpt-oss-120b.jsonl.gz")
	needs(t, "ebpf", "shim")
	w := newWorkspace(t, 36, 128, 2, 128, 96)
	doc := w.offload(t, "--mem", "max", "--replay", trace, "--engine-arg", "--no-readahead")
	wantReplayed(t, doc, w.model, trace)
	if run := doc.Offload.Runs[0]; run.PrefillTokens != 85 || run.DecodeTokens != 64 {
		t.Errorf("got %v", run)
	}
}

func TestASweepUnderLimits(t *testing.T) {
	needs(t, "ebpf", "waits", "limit", "shim")
	w := newWorkspace(t, 4, 64, 3, 512, 448)
	printed := moeprobe(t, w.arguments("--mem", "20%,max", "--repeat", "2", "--replay", w.trace)...)
	if again := moeprobe(t, "report", "--json", w.recording); !bytes.Equal(printed, again) {
		t.Error("report differs from what offload printed")
	}
	doc := parse(t, printed)
	_, decode := chosen(t, w.trace)
	var order []string
	for _, run := range doc.Offload.Runs {
		order = append(order, fmt.Sprint(run.LimitBytes != nil, run.Repeat))
		wantAccounted(t, run)
		if thrashed := run.Misses.Capacity > 0 && *run.Evictions > 0; thrashed != (run.LimitBytes != nil) {
			t.Errorf("experts must be evicted under the limit and only there: %v", run)
		}
		if *run.DecodeWaitNS > run.DecodeNS || run.LimitBytes != nil && (*run.DecodeReadBytes.Unrouted == 0 || *run.DecodeWaitNS == 0) {
			t.Errorf("got %v", run)
		}
		for i, layer := range run.Layers {
			for expert, routed := range layer.ExpertRoutedBytes {
				if routed > 0 && decode[i][expert] == 0 {
					t.Errorf("layer %d, expert %d was never chosen but has %d routed bytes", i, expert, routed)
				}
			}
		}
	}
	if got := strings.Join(order, ", "); got != "true 1, false 1, true 2, false 2" || !doc.Complete {
		t.Errorf("limited and repeat: %s; complete %v", got, doc.Complete)
	}
}

func TestSamplingIsLabelledAndOffMeasuresNothing(t *testing.T) {
	needs(t, "shim")
	w := newWorkspace(t, 3, 96, 2, 192, 160)
	doc := w.offload(t, "--mem", "max", "--replay", w.trace, "--probe", "sample")
	sampled := doc.Offload.Runs[0]
	if sampled.Probe != "sample" || doc.warning("sampled") == "" || sampled.DecodeWaitNS != nil || !within(*sampled.ReadBytes.Total, sampled.KernelReadBytes, 0.1) {
		t.Errorf("sampled: %v, %v", sampled, doc.Warnings)
	}
	doc = w.offload(t, "--mem", "max", "--replay", w.trace, "--probe", "off")
	off := doc.Offload.Runs[0]
	if off.ReadBytes.Total != nil || off.DecodeHitRate != nil || off.LostEvents != nil || doc.Routing != nil ||
		off.DecodeTokS == nil || off.DecodeTokens != 24 || off.OutputSHA256 != sampled.OutputSHA256 {
		t.Errorf("off: %v", off)
	}
}

func TestDirectReadsAreChargedButGiveNoHitRate(t *testing.T) {
	needs(t, "ebpf")
	w := newWorkspace(t, 2, 8, 2, 512, 512)
	tensors := must(gguf.Open(w.model)).Tensors
	tensor := tensors[slices.IndexFunc(tensors, func(t event.Tensor) bool { return t.Role == event.RoleExpert })]
	insideExpert5 := (tensor.Offset+5*tensor.Size/8)/4096 + 1
	doc := w.offload(t, "--mem", "max", "--", "dd", "if="+w.model, "of=/dev/null", "iflag=direct", "bs=4096", "count=8", fmt.Sprint("skip=", insideExpert5))
	run := doc.Offload.Runs[0]
	if run.DirectReadBytes != 8*4096 || !slices.Equal(run.Layers[0].ExpertRunBytes, []int64{0, 0, 0, 0, 0, 8 * 4096, 0, 0}) ||
		run.DecodeHitRate != nil || doc.warning("direct_io") == "" || doc.warning("routing_missing") == "" {
		t.Errorf("got %v, %v, %v", run, run.Layers, doc.Warnings)
	}
}

func TestHeldPagesAndTmpfsAreWarnedOf(t *testing.T) {
	needs(t, "shim")
	w := newWorkspace(t, 2, 8, 2, 512, 512)
	file := must(os.Open(w.model))
	defer func() { _ = file.Close() }()
	held := must(unix.Mmap(int(file.Fd()), 0, 1<<20, unix.PROT_READ, unix.MAP_SHARED|unix.MAP_POPULATE))
	defer func() { _ = unix.Munmap(held) }()
	if doc := w.offload(t, "--mem", "max", "--replay", w.trace); doc.warning("pages_held") == "" {
		t.Errorf("held pages: %v", doc.Warnings)
	}

	inMemory, err := os.CreateTemp("/dev/shm", "moeprobe-test-")
	if err != nil {
		testenv.Missing(t, "needs /dev/shm")
	}
	defer func() { _ = os.Remove(inMemory.Name()) }()
	must(inMemory.ReadFrom(file))
	_ = inMemory.Close()
	w.model = inMemory.Name()
	if doc := w.offload(t, "--mem", "max", "--replay", w.trace); doc.warning("model_on_tmpfs") == "" {
		t.Errorf("tmpfs: %v", doc.Warnings)
	}
}
