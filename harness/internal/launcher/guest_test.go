package launcher

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/moeprobe/moeprobe/internal/guest"
	"github.com/moeprobe/moeprobe/internal/testenv"
)

// The guest repeats this package's other tests under each mechanism. It has
// swap, so a process that is killed at its limit shows that swap was off.
const guestSetUp = `
	export MOEPROBE_REQUIRE=all
	mkswap -q /dev/vda
	swapon /dev/vda
	mke2fs -q -t ext4 /dev/vdb
	mount /dev/vdb /var/tmp
	chmod 1777 /var/tmp
	export TMPDIR=/var/tmp
	cd /sys/fs/cgroup

	as_tester='setpriv --reuid tester --regid tester --init-groups'
	# suite PATTERN [PREFIX...] runs tests; the tester leaves out those for root.
	suite() {
		echo "== $TEST_MECHANISM: $*"
		"${@:2}" launcher.test -test.run "$1" -test.skip "InGuest${2:+|User}"
		if find /sys/fs/cgroup -name 'moeprobe-*' ! -path '*.scope*' | grep .; then
			exit 1
		fi
	}
`

// essentials are the tests that differ most between mechanisms.
const essentials = "'Anonymous|Descriptors|KillingBoth'"

func inGuest(t *testing.T, systemd bool, script string) {
	t.Helper()
	all := "'^TestLimit|Killing|UserRuns|InvokingUser'"
	if os.Getenv("MOEPROBE_FULL") != "" {
		all = "."
	}
	t.Log(guest.Run(t, guest.Options{
		Systemd:   systemd,
		DiskBytes: []int64{512 * mib, 256 * mib},
		Programs:  map[string]string{"launcher.test": self(t)},
		Timeout:   8 * time.Minute,
	}, guestSetUp+strings.NewReplacer("ALL", all, "ESSENTIALS", essentials).Replace(script)))
}

func TestCgroupV2InGuest(t *testing.T) {
	inGuest(t, false, `
		export TEST_MECHANISM='cgroup v2'
		suite ALL

		mkdir -p lent/shell lent/limits
		echo +memory >lent/cgroup.subtree_control
		chown -R tester lent
		echo $$ >lent/shell/cgroup.procs
		TEST_CGROUP=$PWD/lent/limits suite ESSENTIALS $as_tester

		mkdir container
		suite Anonymous sh -c 'echo $$ >container/cgroup.procs; exec unshare --cgroup --mount sh -c "
			umount -l /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && exec \"\$@\"" sh "$@"' sh
	`)
}

func TestSystemdInGuest(t *testing.T) {
	testenv.Full(t)
	inGuest(t, true, `
		export TEST_MECHANISM='systemd scope'
		suite ALL
		systemctl start user@4242.service
		XDG_RUNTIME_DIR=/run/user/4242 suite ALL $as_tester

		# systemd removes a scope a moment after its last process has gone.
		timeout 30 sh -c 'while find . -name "moeprobe-*" 2>/dev/null | grep -q .; do sleep 0.2; done'
	`)
}
