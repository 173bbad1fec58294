package native

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/moeprobe/moeprobe/internal/testenv"
)

func program(t *testing.T, status string) Artifact {
	testenv.Program(t, "cc")
	source := fstest.MapFS{"main.c": {Data: []byte("int main(void) { return " + status + "; }")}}
	return Artifact{Name: "program", Sources: source, Arguments: []string{"main.c"}}
}

func statusOf(t *testing.T, a Artifact) int {
	t.Helper()
	path, err := a.Find()
	if err != nil {
		t.Fatal(err)
	}
	command := exec.Command(path)
	_ = command.Run()
	return command.ProcessState.ExitCode()
}

func TestItIsBuiltOnceForEachVersionOfItsSource(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	if first, second := statusOf(t, program(t, "3")), statusOf(t, program(t, "4")); first != 3 || second != 4 {
		t.Errorf("got %d and %d", first, second)
	}
	t.Setenv("CC", "no-such-compiler")
	if again := statusOf(t, program(t, "3")); again != 3 {
		t.Errorf("from the cache: got %d", again)
	}
	if _, err := program(t, "5").Find(); err == nil || !strings.Contains(err.Error(), "MOEPROBE_LIB") {
		t.Errorf("without a compiler: got %v", err)
	}
}

func TestAPrebuiltOneWinsUnlessRootCannotTrustIt(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	lib := t.TempDir()
	t.Setenv("MOEPROBE_LIB", lib)
	if err := os.WriteFile(filepath.Join(lib, "program"), []byte("#!/bin/sh\nexit 7\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	if got := statusOf(t, program(t, "3")); got != 7 {
		t.Errorf("got %d, want the prebuilt one's 7", got)
	}
	testenv.Root(t)
	if err := os.Chown(lib, 4242, 4242); err != nil {
		t.Fatal(err)
	}
	if got := statusOf(t, program(t, "3")); got != 3 {
		t.Errorf("root ran a program from another user's folder: got %d", got)
	}
}
