package procstat

import (
	"bufio"
	"os"
	"os/exec"
	"testing"
)

func TestMemoryCountsGrandchildrenButNotTheRoot(t *testing.T) {
	tree := NewTree(os.Getpid())
	if sample, alive := tree.Memory(); alive {
		t.Fatalf("a process without children has %+v", sample)
	}
	// The inner shell holds 32 MiB in a variable until its input closes.
	command := exec.Command("sh", "-c", `sh -c 'x=$(head -c 33554432 /dev/zero | tr "\0" x); echo ready; read y'; true`)
	input, _ := command.StdinPipe()
	output, _ := command.StdoutPipe()
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	_, _ = bufio.NewReader(output).ReadString('\n')
	sample, _ := tree.Memory()
	_ = input.Close()
	_ = command.Wait()
	if sample.Anon < 32<<20 || sample.RSS < sample.Anon+sample.File {
		t.Errorf("got %+v", sample)
	}
}
