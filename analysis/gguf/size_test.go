package gguf

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"

	"github.com/moeprobe/moeprobe/analysis/internal/ggufformat"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil { // the command line can still override it
		panic(err)
	}
	os.Exit(m.Run())
}

// add appends a tensor that takes size bytes, whatever its type says.
func (f *fixture) add(t ggufformat.Tensor, size, alignment int64) *fixture {
	t.Offset = f.dataSize
	f.tensors = append(f.tensors, t)
	f.dataSize += ggufformat.Align(size, alignment)
	return f
}

// forkModel has two layers of a type with 37 bytes a row, and 105 rows a tensor.
func forkModel(typ ggufformat.Type) *fixture {
	f := packed()
	for block := range 2 {
		f.add(record(fmt.Sprintf("blk.%d.ffn_up_exps.weight", block), typ, 128, 35, 3), 3885, 32)
	}
	return f
}

func TestForkTypesAreSizedWithoutPadding(t *testing.T) {
	// Unknown; retired; ggml's with smaller rows; ggml's with larger rows; ggml's with longer blocks.
	for _, typ := range []ggufformat.Type{141, 36, 41, 40, 43, 35} {
		for _, got := range mustOpen(t, forkModel(typ).write(t)).Tensors {
			if got.Size != 3885 || got.Type != fmt.Sprintf("TYPE_%d", typ) {
				t.Errorf("type %d: got %+v", typ, got)
			}
		}
	}
}

func TestLastForkTensorIsSizedByItsPeers(t *testing.T) {
	f := forkModel(141)
	needed := f.size() - 19 // the last tensor's padding
	f.dataSize += 5000
	if got := mustOpen(t, f.write(t)).Tensors[1].Size; got != 3885 {
		t.Errorf("with bytes after it, got %d", got)
	}
	f.dataSize -= 6000
	path := f.write(t)
	wantRefusal(t, path, path, fmt.Sprintf("cut off in the tensor data: it needs %d bytes", needed))
}

func TestForkTypeWithATrailerHasEqualSlices(t *testing.T) {
	f := packed().
		add(record("blk.0.ffn_up_exps.weight", 36, 128, 64, 3), 6144+32, 32).
		add(record("output_norm.weight", f32, 8), 32, 32)
	if got := mustOpen(t, f.write(t)).Tensors[0].Size; got != 6144 {
		t.Errorf("got %d", got)
	}
}

func TestAnyLayoutIsRecovered(t *testing.T) {
	var known []ggufformat.Type
	for id := range ggufformat.Type(64) {
		if _, ok := id.Block(); ok {
			known = append(known, id)
		}
	}
	path := filepath.Join(t.TempDir(), "model.gguf")
	rapid.Check(t, func(r *rapid.T) {
		alignment := int64(1) << rapid.IntRange(0, 12).Draw(r, "alignment")
		fork := ggufformat.Block{Elements: 32, Bytes: rapid.Int64Range(1, 70).Draw(r, "fork's block")}
		f := packed().with("general.alignment", uint32(alignment))
		var sizes []int64
		for layer := range rapid.IntRange(1, 8).Draw(r, "layers") {
			typ := rapid.OneOf(rapid.SampledFrom(known), rapid.Just[ggufformat.Type](200)).Draw(r, "type")
			block, ok := typ.Block()
			if !ok {
				block = fork
			}
			blocks, rows, experts := rapid.Int64Range(1, 3).Draw(r, "blocks"), rapid.Int64Range(1, 99).Draw(r, "rows"), rapid.Int64Range(1, 99).Draw(r, "experts")
			sizes = append(sizes, blocks*block.Bytes*rows*experts)
			f.add(record(fmt.Sprintf("blk.%d.ffn_up_exps.weight", layer), typ, blocks*block.Elements, rows, experts), sizes[layer], alignment)
		}
		model, err := Open(f.writeTo(t, path))
		if err != nil {
			r.Fatal(err)
		}
		if err := checkInvariants(model); err != nil {
			r.Fatal(err)
		}
		for i, got := range model.Tensors {
			// Padding can pass for data only where it has a byte for every row.
			written, slack := f.tensors[i], int64(0)
			if written.Type == 200 && written.Rows() < alignment {
				slack = alignment - 1
			}
			if got.Offset != int64(len(f.header()))+written.Offset || got.Size < sizes[i] || got.Size > sizes[i]+slack {
				r.Fatalf("got %+v, want %+v with %d bytes", got, written, sizes[i])
			}
		}
	})
}
