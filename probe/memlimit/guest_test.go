package memlimit

import (
	"regexp"
	"strings"
	"testing"

	"github.com/moeprobe/moeprobe/internal/guest"
	"github.com/moeprobe/moeprobe/internal/testenv"
)

// A scene is a few commands in the guest, and a pattern for all that they print.
// Each starts in the cgroup mount, and sees what the earlier ones made.
type scene struct{ name, script, want string }

func play(t *testing.T, systemd bool, scenes []scene) {
	t.Helper()
	script := `
		describe() { memlimit.test describe "$@"; }
		as_tester() { setpriv --reuid tester --regid tester --init-groups "$@"; }
		cd /sys/fs/cgroup
	`
	const separator = "=====\n"
	for _, s := range scenes {
		script += "(" + s.script + "\n)\necho " + separator
	}
	opts := guest.Options{Systemd: systemd, Programs: map[string]string{"memlimit.test": self(t)}}
	outputs := strings.Split(guest.Run(t, opts, script), separator)
	for i, s := range scenes {
		if !regexp.MustCompile("^" + s.want + "\n$").MatchString(outputs[i]) {
			t.Errorf("%s: got %q, want %q", s.name, outputs[i], s.want)
		}
	}
}

func TestCgroupV2InGuest(t *testing.T) {
	play(t, false, []scene{
		{"root cgroup", `describe ''`, "cgroup v2, inherited 0 MiB, moved false"},
		{"the other tests", `MOEPROBE_REQUIRE=all memlimit.test -test.skip InGuest`, "PASS(\ncoverage.*)?"},
		{"no rights", `as_tester memlimit.test describe ''`, `cannot limit memory: .*permission denied \(run under sudo, .*`},
		{
			"sole process, restored afterwards",
			`mkdir alone; echo 300M >alone/memory.high; describe '' alone; cat alone/cgroup.subtree_control; rmdir alone`,
			"cgroup v2, inherited 300 MiB, moved true",
		},
		{
			"busy cgroup",
			`mkdir busy; echo 0 >busy/cgroup.procs; describe ''; cat busy/cgroup.subtree_control; find busy -mindepth 1 -type d`,
			`cannot limit memory: cgroup /sys/fs/cgroup/busy holds other processes.*\(give --cgroup a cgroup without processes.*`,
		},
		{
			"no controller",
			`mkdir -p bare/inner; describe bare/inner`,
			"cannot limit memory below bare/inner: cgroup /sys/fs/cgroup/bare/inner has no memory controller .*",
		},
		{
			"delegated parent, from outside",
			`mkdir -p lent/shell; chown -R tester lent; as_tester memlimit.test describe lent`,
			"cannot limit memory below lent: .*outside the delegated subtree.*",
		},
		{
			"delegated parent, from inside",
			`echo 0 >lent/shell/cgroup.procs; as_tester memlimit.test describe lent`,
			"cgroup v2, inherited 0 MiB, moved false",
		},
		{
			"read-only mount",
			`unshare --mount sh -c 'mount -o remount,bind,ro /sys/fs/cgroup; memlimit.test describe ""'`,
			`cannot limit memory: .*read-only file system \(start the container with .*`,
		},
		{"nothing is left", `find . -name 'moeprobe-*' | wc -l`, "0"},
	})
}

func TestSystemdInGuest(t *testing.T) {
	testenv.Full(t)
	const asUser = `XDG_RUNTIME_DIR=/run/user/4242 as_tester memlimit.test describe ''`
	play(t, true, []scene{
		{"root", `describe ''`, "systemd scope, .*"},
		{"an explicit parent wins", `describe /sys/fs/cgroup`, "cgroup v2, .*"},
		{"no user manager", asUser, `cannot limit memory: systemd-run: .*bus.*\(run under sudo, .*`},
		{
			"a user manager without the memory controller",
			`mkdir -p /run/systemd/system/user-4242.slice.d
			printf '[Slice]\nDisableControllers=memory\n' >/run/systemd/system/user-4242.slice.d/test.conf
			systemctl start user@4242.service
			` + asUser,
			"cannot limit memory: systemd does not delegate the memory controller.*",
		},
	})
}
