package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/moeprobe/moeprobe/internal/testenv"
)

func TestGuestHasDisksProgramsAndASharedFolder(t *testing.T) {
	shared, private := t.TempDir(), t.TempDir()
	program := filepath.Join(private, "program")
	if err := os.WriteFile(program, []byte("#!/bin/sh\nid -un\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	got := Run(t, Options{DiskBytes: []int64{8 << 20, 16 << 20}, Shared: shared, Programs: map[string]string{"who-runs": program}}, `
		nproc
		ls /sys/class/net
		stat -f -c %T /sys/fs/cgroup
		blockdev --getsize64 /dev/vda /dev/vdb
		setpriv --reuid tester who-runs
		echo changed >`+program+`
		echo from the guest >/shared/note`)
	if want := "2\nlo\ncgroup2fs\n8388608\n16777216\ntester\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if note, err := os.ReadFile(filepath.Join(shared, "note")); string(note) != "from the guest\n" {
		t.Errorf("the shared file holds %q, error %v", note, err)
	}
	if text, _ := os.ReadFile(program); !strings.HasPrefix(string(text), "#!") {
		t.Errorf("the guest changed a host file to %q", text)
	}
}

func TestGuestMountsEveryFileSystemAndCompiles(t *testing.T) {
	testenv.Full(t)
	got := Run(t, Options{DiskBytes: []int64{320 << 20}}, `
		for type in ext4 xfs btrfs; do
			wipefs -qa /dev/vda
			mkfs.$type -q /dev/vda &>/dev/null
			mount /dev/vda /mnt
			findmnt -no FSTYPE /mnt
			umount /mnt
		done
		echo 'int main(void) { return 7; }' | cc -x c -o seven -
		./seven || echo $?`)
	if want := "ext4\nxfs\nbtrfs\n7\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// A witness notes the failure of a test instead of failing.
type witness struct {
	testing.TB
	failure string
}

func (w *witness) Fatalf(format string, args ...any) {
	w.failure = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestRunFailsTheTest(t *testing.T) {
	for name, c := range map[string]struct {
		timeout      time.Duration
		script, want string
	}{
		"failed command": {0, "echo so far; (exit 3) | cat; echo too far", "status 3\n--- output\nso far\n\n--- console"},
		"time-out":       {time.Second, "sleep 1000", "did not end within 1s"},
	} {
		t.Run(name, func(t *testing.T) {
			w, done := &witness{TB: t}, make(chan struct{})
			go func() {
				defer close(done)
				Run(w, Options{Timeout: c.timeout}, c.script)
			}()
			<-done
			if !t.Skipped() && !strings.Contains(w.failure, c.want) {
				t.Errorf("got %q, want it to contain %q", w.failure, c.want)
			}
		})
	}
}
