package launcher

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestLimitHoldsTheCommandButNotTheLauncher(t *testing.T) {
	tree, stdout := start(t, Spec{
		Argv:   shell(`cat /proc/self/cgroup; echo launcher; cat /proc/$PPID/cgroup`),
		Limits: controller(t), LimitBytes: 64 * mib,
	})
	wait(t, tree)
	command, launcher, _ := strings.Cut(readAll(t, stdout), "launcher")
	if name := filepath.Base(tree.limit.Dir); !strings.Contains(command, name) || launcher == "" || strings.Contains(launcher, name) {
		t.Errorf("the limit is %s, the command is in\n%s\nand the launcher in%s", name, command, launcher)
	}
}

func TestLimitCoversThePageCache(t *testing.T) {
	const size, limit = 32 * mib, 12 * mib
	limits := controller(t)
	readTwice := func(limitBytes int64) Result {
		result, text := run(t, Spec{
			Argv:   shell(`cat "$1" "$1" >/dev/null`, coldFile(t, size)),
			Limits: limits, LimitBytes: limitBytes,
		})
		if result.ExitCode != 0 || result.OOMKilled {
			t.Fatalf("got %+v: %s", result, text)
		}
		return result
	}
	tight, roomy := readTwice(limit), readTwice(4*size)
	if got := tight.Usage.ReadBytes; got < 2*size-limit {
		t.Errorf("read %d bytes under the limit, want the file nearly twice", got)
	}
	if got := roomy.Usage.ReadBytes; got < size || got > size+4*mib {
		t.Errorf("read %d bytes with room to spare, want the file once", got)
	}
	if got := tight.PeakLimitBytes; got != 0 && (got < limit-mib || got > limit+mib) {
		t.Errorf("peak is %d, want the limit", got)
	}
}

func TestLimitCoversAnonymousMemory(t *testing.T) {
	spec := Spec{Argv: []string{self(t), "allocate", "16"}, Limits: controller(t), LimitBytes: 64 * mib}
	if result, text := run(t, spec); result.ExitCode != 0 || result.OOMKilled || result.PeakLimitBytes != 0 && result.PeakLimitBytes < 16*mib {
		t.Errorf("within the limit: got %+v: %s", result, text)
	}
	spec.Argv[2] = "128"
	if result, text := run(t, spec); !result.OOMKilled || result.Signal != unix.SIGKILL || result.ExitCode != 137 || result.Usage == nil {
		t.Errorf("beyond the limit: got %+v: %s", result, text)
	}
}

func TestLimitReportsTheOOMKillOfADescendant(t *testing.T) {
	result, _ := run(t, Spec{Argv: shell(`"$1" allocate 128; exit 3`, self(t)), Limits: controller(t), LimitBytes: 32 * mib})
	if !result.OOMKilled || result.ExitCode != 3 {
		t.Errorf("got %+v, want an OOM kill and exit code 3", result)
	}
}

func TestLimitDoesNotTakeSIGKILLForOOM(t *testing.T) {
	result, _ := run(t, Spec{Argv: shell(`kill -9 $$`), Limits: controller(t), LimitBytes: 64 * mib})
	if result.OOMKilled || result.Signal != unix.SIGKILL {
		t.Errorf("got %+v, want SIGKILL and no OOM kill", result)
	}
}

func TestLimitTooSmallToStartInIsAnOOMKill(t *testing.T) {
	limits := controller(t)
	for _, bytes := range []int64{1, 16 << 10, 128 << 10} {
		t.Run(fmt.Sprint(bytes), func(t *testing.T) {
			result, text := run(t, Spec{Argv: []string{self(t), "allocate", "16"}, Limits: limits, LimitBytes: bytes})
			if !result.OOMKilled || result.ExitCode == 0 {
				t.Errorf("got %+v: %s", result, text)
			}
		})
	}
}
