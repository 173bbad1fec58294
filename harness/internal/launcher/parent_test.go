package launcher

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/moeprobe/moeprobe/probe/memlimit"
)

// A parent is a separate process in the role of moeprobe.
type parent struct {
	*exec.Cmd
	stdout   *bufio.Reader
	launcher int
	limitDir string
}

// startParent runs spec's command and limit. adjust may change how it starts.
func startParent(t *testing.T, spec Spec, adjust func(*exec.Cmd)) parent {
	t.Helper()
	stdout, stdoutW := output(t)
	facts, factsW := output(t)
	p := parent{Cmd: exec.Command(self(t), slices.Concat([]string{"moeprobe", fmt.Sprint(spec.LimitBytes)}, spec.Argv)...), stdout: stdout}
	p.Stdout, p.Stderr, p.ExtraFiles = stdoutW, stdoutW, []*os.File{factsW}
	p.Env = append(os.Environ(), "SUDO_UID=")
	p.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if adjust != nil {
		adjust(p.Cmd)
	}
	check(t, p.Start())
	t.Cleanup(func() { _, _ = p.Process.Kill(), p.Wait() })
	check(t, stdoutW.Close())
	check(t, factsW.Close())
	if _, err := fmt.Fscanln(facts, &p.launcher, &p.limitDir); err != nil {
		t.Fatalf("%v: %s", err, readAll(t, stdout))
	}
	return p
}

func (p parent) finish(t *testing.T) string {
	t.Helper()
	text := readAll(t, p.stdout)
	if err := p.Wait(); err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	return text
}

func TestKillingMoeprobeLeavesNothing(t *testing.T) {
	withAndWithoutLimit(t, func(t *testing.T, spec Spec) {
		spec.Argv = shell(stubbornTree + "wait")
		p := startParent(t, spec, nil)
		pids := readPIDs(t, p.stdout, 3)
		check(t, p.Process.Kill())
		eventually(t, "the launcher exits", func() bool { return !anyAlive(p.launcher) })
		if anyAlive(pids...) || exists(p.limitDir) {
			t.Errorf("processes left: %v; cgroup left: %v", anyAlive(pids...), exists(p.limitDir))
		}
	})
}

func TestKillingTheLauncherLeavesNothing(t *testing.T) {
	bystander, stdout := start(t, Spec{Argv: shell("echo $$; exec sleep 1000")})
	bystanders := append(readPIDs(t, stdout, 1), bystander.PID())

	withAndWithoutLimit(t, func(t *testing.T, spec Spec) {
		spec.Argv = shell(stubbornTree + "wait")
		tree, stdout := start(t, spec)
		pids := readPIDs(t, stdout, 3)
		check(t, unix.Kill(tree.PID(), unix.SIGKILL))
		if result := wait(t, tree); result.Signal != unix.SIGKILL || result.Usage != nil || result.OOMKilled {
			t.Errorf("got %+v, want SIGKILL and no usage", result)
		}
		eventually(t, "the tree is dead", func() bool { return !anyAlive(pids...) })
		if !anyAlive(bystanders[0]) || !anyAlive(bystanders[1]) {
			t.Error("another tree was killed too")
		}
	})
}

// killBoth gives neither process the time to clean up after the other.
func (p parent) killBoth(t *testing.T) {
	t.Helper()
	check(t, p.Process.Signal(unix.SIGSTOP))
	eventually(t, "moeprobe is stopped", func() bool {
		stat, _ := statOf(p.Process.Pid)
		return stat.State == "T"
	})
	check(t, unix.Kill(p.launcher, unix.SIGKILL))
	check(t, p.Process.Kill())
	eventually(t, "both are dead", func() bool { return !anyAlive(p.Process.Pid, p.launcher) })
}

func TestKillingBothLeavesTheRestToTheNextRun(t *testing.T) {
	spec := Spec{Argv: shell(stubbornTree + "wait"), Limits: controller(t), LimitBytes: 64 * mib}
	live, stdout := start(t, spec)
	livePID := readPIDs(t, stdout, 3)[0]
	p := startParent(t, spec, nil)
	pids := readPIDs(t, p.stdout, 3)
	p.killBoth(t)
	eventually(t, "the command dies", func() bool { return !anyAlive(pids[0]) })

	next, err := memlimit.Find(os.Getenv("TEST_CGROUP"))
	check(t, err)
	defer func() { check(t, next.Close()) }()
	// A test in another package may be in the middle of the same sweep.
	eventually(t, "the stale cgroup is gone", func() bool { return !exists(p.limitDir) && !anyAlive(pids...) })
	if !exists(live.limit.Dir) || !anyAlive(livePID) {
		t.Error("the sweep took a live run too")
	}
}

func TestLauncherOutlivesSignalsToTheProcessGroup(t *testing.T) {
	for _, signal := range []syscall.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGHUP, unix.SIGTERM} {
		t.Run(unix.SignalName(signal), func(t *testing.T) {
			t.Parallel()
			p := startParent(t, Spec{Argv: shell("trap '' INT QUIT HUP TERM" + stubbornTree + "wait")}, nil)
			pids := readPIDs(t, p.stdout, 3)
			check(t, unix.Kill(-p.Process.Pid, signal))
			_ = p.Process.Kill() // in case it inherited an ignored signal
			eventually(t, "nothing is left", func() bool { return !anyAlive(append(pids, p.launcher)...) })
		})
	}
}

func TestCommandStartsWithDefaultSignalsAndTheCallersFileLimit(t *testing.T) {
	withAndWithoutLimit(t, func(t *testing.T, spec Spec) {
		spec.Argv = []string{"grep", "-hE", "^(Sig(Blk|Ign)|Max open files)", "/proc/self/status", "/proc/self/limits"}
		p := startParent(t, spec, func(cmd *exec.Cmd) {
			cmd.Path = "/bin/sh"
			cmd.Args = shell(`trap '' INT HUP PIPE TSTP; ulimit -Sn 333; exec "$@"`, cmd.Args...)
		})
		got := strings.Join(strings.Fields(p.finish(t)), " ")
		if want := "SigBlk: 0000000000000000 SigIgn: 0000000000000000 Max open files 333 "; !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want it to start with %q", got, want)
		}
	})
}

func TestCommandReadsTheTerminal(t *testing.T) {
	withAndWithoutLimit(t, func(t *testing.T, spec Spec) {
		keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
		check(t, err)
		defer func() { check(t, keyboard.Close()) }()
		check(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
		number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
		check(t, err)
		terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
		check(t, err)
		defer func() { check(t, terminal.Close()) }()

		spec.Argv = shell("read word; echo got $word")
		p := startParent(t, spec, func(cmd *exec.Cmd) { cmd.Stdin, cmd.SysProcAttr.Setctty = terminal, true })
		_, err = keyboard.WriteString("typed\n")
		check(t, err)
		if got := p.finish(t); got != "got typed" {
			t.Errorf("got %q", got)
		}
	})
}
