package ggufformat

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moeprobe/moeprobe/internal/testenv"
)

func TestTypesAgreeWithInstalledGGML(t *testing.T) {
	prefix := filepath.Dir(filepath.Dir(testenv.Llama(t, "llama-gguf-split")))
	include, lib := filepath.Join(prefix, "include"), filepath.Join(prefix, "lib")
	if _, err := os.Stat(filepath.Join(include, "ggml.h")); err != nil {
		testenv.Missing(t, "needs ggml.h in %s", include)
	}
	program := filepath.Join(t.TempDir(), "print_types")
	compile := exec.Command(testenv.Program(t, "cc"), "testdata/print_types.c", "-o", program,
		"-I", include, "-L", lib, "-lggml-base", "-Wl,-rpath,"+lib, "-Wl,--allow-shlib-undefined")
	if out, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	out, err := exec.Command(program).Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("printed %q: %v", out, err)
	}
	for line := range strings.Lines(strings.ToUpper(string(out))) {
		var id Type
		var want Block
		if _, err := fmt.Sscan(line, &id, &want.Name, &want.Elements, &want.Bytes); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		if got, _ := id.Block(); got != want {
			t.Errorf("type %d is %+v, but ggml says %+v", id, got, want)
		}
	}
}
