package ggufdata

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/moeprobe/moeprobe/internal/ggufformat"
)

func TestFloat32sReadsTheNamedTensor(t *testing.T) {
	tensors := []ggufformat.Tensor{
		{Name: "sums", Shape: [4]int64{2, 1, 1, 1}},
		{Name: "counts", Shape: [4]int64{1, 3, 1, 1}},
	}
	ggufformat.Pack(tensors)
	file, err := binary.Append(ggufformat.Encode(nil, tensors), binary.LittleEndian, []float32{0: 1, 1: 2, 8: 7, 9: 0, 10: 9.5})
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "imatrix.gguf")
	if err := os.WriteFile(path, file, 0o600); err != nil {
		t.Fatal(err)
	}
	if got := Float32s(t, path, "counts"); !slices.Equal(got, []float32{7, 0, 9.5}) {
		t.Errorf("got %v", got)
	}
}
