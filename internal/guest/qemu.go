package guest

import (
	"cmp"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
)

// A machine is one guest and the files that it boots from.
type machine struct {
	Options
	dir    string // temporary
	kernel string // as fetch-kernel.sh left it
}

// jobFolder carries the script in, and its output and exit status out.
const jobFolder = "job"

func (m machine) path(names ...string) string {
	return filepath.Join(m.dir, filepath.Join(names...))
}

func (m machine) diskPath(i int) string { return m.path(fmt.Sprint("disk", i)) }

func (m machine) qemuArgs() []string {
	// A panic reboots at once, which ends QEMU. Self-tests, ACPI routing and
	// mitigations only cost time here, and a busy host upsets the timer checks.
	cmdline := "console=ttyS0 quiet panic=-1 oops=panic cryptomgr.notests mitigations=off pci=noacpi no_timer_check tsc=reliable"
	// Told that byte-wise string instructions are fast, the guest would copy
	// and clear memory with them, and emulated they are the slowest way.
	const cpu = "max,erms=off,fsrm=off,la57=off"
	// With a thread for each CPU, QEMU 7.2 can hang while the kernel patches its
	// own code, as it does for every tracepoint that is attached.
	const accelerator = "tcg,thread=single"
	args := []string{
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio", "-nic", "none",
		"-accel", accelerator, "-cpu", cpu, "-smp", "2", "-m", fmt.Sprint(cmp.Or(m.MemoryBytes, 1<<30) >> 20),
		"-kernel", filepath.Join(m.kernel, "vmlinux"), "-initrd", m.path("initramfs.cpio"), "-append", cmdline,
		"-virtfs", export("host", "/") + ",readonly=on",
		"-virtfs", export("kernel", m.kernel) + ",readonly=on",
		"-virtfs", export("job", m.path(jobFolder)),
	}
	if m.Shared != "" {
		args = append(args, "-virtfs", export("shared", m.Shared))
	}
	for i := range m.DiskBytes {
		args = append(args, "-drive", "if=virtio,format=raw,cache=unsafe,file="+escapeCommas(m.diskPath(i)))
	}
	return args
}

func export(tag, dir string) string {
	return "local,security_model=none,multidevs=remap,mount_tag=" + tag + ",path=" + escapeCommas(dir)
}

func escapeCommas(value string) string { return strings.ReplaceAll(value, ",", ",,") }

// runTiedToUs returns the output of cmd, which dies if the test binary does.
func runTiedToUs(cmd *exec.Cmd) ([]byte, error) {
	runtime.LockOSThread() // The signal follows the thread that forked.
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd.CombinedOutput()
}
