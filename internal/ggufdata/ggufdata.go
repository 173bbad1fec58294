// Package ggufdata lets tests read the values in a GGUF file, such as the
// routing counts that llama-imatrix writes.
package ggufdata

import (
	"encoding/binary"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/moeprobe/moeprobe/internal/ggufformat"
)

// Float32s returns the elements of an F32 tensor, row after row. It ends the
// test if the file has no such tensor.
func Float32s(t testing.TB, path, tensorName string) []float32 {
	t.Helper()
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		t.Fatal(err)
	}
	header, err := ggufformat.Read(file, info.Size())
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	i := slices.IndexFunc(header.Tensors, func(tensor ggufformat.Tensor) bool { return tensor.Name == tensorName })
	if i < 0 || header.Tensors[i].Type != ggufformat.F32 {
		t.Fatalf("%s has no F32 tensor %q", path, tensorName)
	}
	tensor := header.Tensors[i]
	size, _ := tensor.Size()
	values := make([]float32, tensor.Shape[0]*tensor.Rows())
	data := io.NewSectionReader(file, header.DataOffset+tensor.Offset, size)
	if err := binary.Read(data, binary.LittleEndian, values); err != nil {
		t.Fatalf("%s: read tensor %q: %v", path, tensorName, err)
	}
	return values
}
