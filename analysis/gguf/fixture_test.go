package gguf

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moeprobe/moeprobe/analysis/event"
	"github.com/moeprobe/moeprobe/analysis/internal/ggufformat"
)

const (
	f32 = ggufformat.F32
	q4  = ggufformat.Q4
)

// fixture is a GGUF file whose data section is a hole.
type fixture struct {
	keys     []ggufformat.Key
	tensors  []ggufformat.Tensor
	dataSize int64
}

func record(name string, typ ggufformat.Type, lengths ...int64) ggufformat.Tensor {
	t := ggufformat.Tensor{Name: name, Type: typ, Shape: [4]int64{1, 1, 1, 1}}
	copy(t.Shape[:], lengths)
	return t
}

func packed(tensors ...ggufformat.Tensor) *fixture {
	f := &fixture{tensors: tensors, dataSize: ggufformat.Pack(tensors)}
	return f.with("general.architecture", "test")
}

// smallModel has one layer of four experts with 1152 bytes a slice.
func smallModel() *fixture {
	return packed(
		record("token_embd.weight", f32, 64, 3),
		record("blk.0.ffn_gate_exps.weight", q4, 64, 32, 4),
		record("blk.0.ffn_up_exps.weight", q4, 64, 32, 4),
		record("blk.0.ffn_down_exps.weight", q4, 32, 64, 4),
	)
}

func (f *fixture) with(key string, value any) *fixture {
	f.keys = append(f.keys, ggufformat.Key{Name: key, Value: value})
	return f
}

func (f *fixture) asShard(number, count uint16, modelTensors int32) *fixture {
	return f.with("split.no", number-1).with("split.count", count).with("split.tensors.count", modelTensors)
}

func (f *fixture) header() []byte { return ggufformat.Encode(f.keys, f.tensors) }

func (f *fixture) size() int64 { return int64(len(f.header())) + f.dataSize }

func (f *fixture) writeTo(t testing.TB, path string) string {
	t.Helper()
	check(t, os.WriteFile(path, f.header(), 0o600))
	check(t, os.Truncate(path, f.size()))
	return path
}

func (f *fixture) write(t testing.TB) string {
	t.Helper()
	return f.writeTo(t, filepath.Join(t.TempDir(), "model.gguf"))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustOpen(t testing.TB, path string) *event.Model {
	t.Helper()
	model, err := Open(path)
	check(t, err)
	return model
}

// wantRefusal expects one line that starts with the model at fault.
func wantRefusal(t *testing.T, path, culprit, cause string) {
	t.Helper()
	_, err := Open(path)
	if err == nil {
		t.Fatalf("opened, want %s", cause)
	}
	if got := err.Error(); !strings.HasPrefix(got, "model "+culprit+": ") || !strings.Contains(got, cause) || strings.Contains(got, "\n") {
		t.Errorf("got %q, want one line on %s with %q", got, culprit, cause)
	}
}
