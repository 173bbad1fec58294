// Package guest lets a test run a script on Debian's kernel in QEMU, for what
// the host does not have or must not be asked to do: cgroup v2, systemd, swap,
// other file systems, a full disk.
//
// The guest sees the host's files at their usual paths and may run its
// programs, but what it writes there stays in its own memory. It has two
// emulated CPUs, cgroup v2 alone, and no network. fetch-kernel.sh gets the kernel.
package guest

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/moeprobe/moeprobe/internal/testenv"
)

// Options describe a guest. The zero value is usable.
type Options struct {
	// DiskBytes are the sizes of blank disks: /dev/vda, /dev/vdb and so on.
	// The modules for ext4, xfs and btrfs load when a disk is mounted.
	DiskBytes []int64
	// Shared is a host folder that the guest may write to, as /shared.
	Shared string
	// Programs maps names to host files that are copied onto the guest's PATH.
	// Every user may run the copies, unlike a file in a test's private folder.
	Programs map[string]string
	// Systemd makes the host's systemd PID 1, without the host's own units.
	Systemd bool
	// MemoryBytes is 1 GiB unless set. Half of it can hold written files.
	MemoryBytes int64
	// Timeout covers the boot and the script. It is three minutes unless set.
	Timeout time.Duration
}

// Run boots a guest, runs script there as root in `bash -euo pipefail`, and
// returns its standard output and error. The test fails if the script does, or
// if it takes too long. The script starts in /tmp. It may use the account
// "tester", with uid and gid 4242, who is also in the group 4243.
func Run(t testing.TB, opts Options, script string) string {
	t.Helper()
	if runtime.GOARCH != "amd64" {
		testenv.Missing(t, "needs an amd64 host, whose programs the guest runs")
	}
	qemu := testenv.Program(t, "qemu-system-x86_64")
	m := machine{Options: opts, dir: t.TempDir(), kernel: filepath.Join(testenv.Repo(), ".tools", "kernel")}
	if _, err := os.Stat(filepath.Join(m.kernel, "vmlinux")); err != nil {
		testenv.Missing(t, "needs a kernel: run internal/guest/fetch-kernel.sh")
	}
	if opts.Systemd {
		testenv.Program(t, "systemd-run")
		testenv.Program(t, "dbus-daemon")
	}
	if err := m.prepare(testenv.Program(t, "busybox"), testenv.Program(t, "cpio"), script); err != nil {
		t.Fatalf("prepare the guest: %v", err)
	}

	timeout := cmp.Or(opts.Timeout, 3*time.Minute)
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	console, err := runTiedToUs(exec.CommandContext(ctx, qemu, m.qemuArgs()...))
	output, _ := os.ReadFile(m.path(jobFolder, "output"))
	status, _ := os.ReadFile(m.path(jobFolder, "status"))

	var failure string
	switch code := strings.TrimSpace(string(status)); {
	case code == "0":
		return string(output)
	case code != "":
		failure = "the script exited with status " + code
	case ctx.Err() != nil:
		failure = fmt.Sprintf("the script did not end within %v", timeout)
	case err != nil:
		failure = fmt.Sprintf("QEMU failed: %v", err)
	default:
		failure = "it stopped before the script had ended"
	}
	t.Fatalf("guest: %s\n--- output\n%s\n--- console\n%s", failure, output, console)
	return ""
}
