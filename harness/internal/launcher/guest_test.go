package launcher

import (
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
	# suite PATTERN [PREFIX...] runs tests, and fails if they leave a cgroup.
	suite() {
		echo "== $TEST_MECHANISM: $*"
		"${@:2}" launcher.test -test.v -test.run "$1" -test.skip InGuest
		if find . -name 'moeprobe-*' ! -path '*.scope*' | grep .; then
			exit 1
		fi
	}
`

func inGuest(t *testing.T, systemd bool, script string) {
	t.Helper()
	t.Log(guest.Run(t, guest.Options{
		Systemd:   systemd,
		DiskBytes: []int64{512 * mib, 256 * mib},
		Programs:  map[string]string{"launcher.test": self(t)},
		Timeout:   8 * time.Minute,
	}, guestSetUp+script))
}

func TestCgroupV2InGuest(t *testing.T) {
	inGuest(t, false, `
		export TEST_MECHANISM='cgroup v2'
		suite '^TestLimit|KillingMoeprobe/^limited|KillingTheLauncher/^limited|InvokingUser'

		mkdir -p lent/shell lent/limits
		echo +memory >lent/cgroup.subtree_control
		chown -R tester lent
		echo $$ >lent/shell/cgroup.procs
		TEST_CGROUP=$PWD/lent/limits suite 'Descendant|KillingBoth' $as_tester

		mkdir container
		cat >/tmp/contain <<-'END'
			echo 0 >container/cgroup.procs
			exec unshare --cgroup --mount sh -c 'umount -l "$0" && mount -t cgroup2 none "$0" && exec "$@"' /sys/fs/cgroup "$@"
		END
		suite Descendant sh /tmp/contain

		# Where swap is allowed, what was killed above survives.
		mkdir swapping
		echo 112M >swapping/memory.max
		(echo 0 >swapping/cgroup.procs && exec launcher.test allocate 128)
	`)
}

func TestCgroupV1InGuest(t *testing.T) {
	testenv.Full(t)
	inGuest(t, false, `
		mkdir /run/memory
		mount -t cgroup -o memory none /run/memory
		cd /run/memory
		# New cgroups inherit this, and would hang at their limit.
		mkdir no-kills
		echo 1 >no-kills/memory.oom_control
		echo $$ >no-kills/cgroup.procs
		echo -1000 >/proc/$$/oom_score_adj
		TEST_MECHANISM='cgroup v1' suite '^TestLimit|KillingBoth'
	`)
}

func TestSystemdInGuest(t *testing.T) {
	testenv.Full(t)
	inGuest(t, true, `
		export TEST_MECHANISM='systemd scope'
		suite 'Anonymous|(Descriptors|Environment|UserRuns|KillingTheLauncher)/^limited'
		systemctl start user@4242.service
		export XDG_RUNTIME_DIR=/run/user/4242
		suite 'Holds|Descendant|KillingBoth|(KillingMoeprobe|Terminal)/^limited' $as_tester

		# systemd removes a scope a moment after its last process has gone.
		timeout 30 sh -c 'while find . -name "moeprobe-*" 2>/dev/null | grep -q .; do sleep 0.2; done'
	`)
}
