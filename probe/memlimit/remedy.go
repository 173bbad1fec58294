package memlimit

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

var (
	errBusy     = errors.New("holds other processes, so it cannot have limited children")
	errSwapIsOn = errors.New("swap is on and this kernel does not account for it")
)

// remedy says how to get a limit after our own cgroup refused one with err.
func remedy(err error) string {
	switch {
	case errors.Is(err, errSwapIsOn):
		return "run swapoff -a, or boot with swapaccount=1"
	case errors.Is(err, unix.EROFS):
		return "start the container with a writable /sys/fs/cgroup, or limit the container itself and use --mem max"
	case os.Geteuid() != 0:
		return "run under sudo, or give --cgroup a cgroup that is delegated to you"
	case errors.Is(err, errBusy):
		return "give --cgroup a cgroup without processes, or make moeprobe the container's only process"
	default:
		return "give --cgroup a writable cgroup that has the memory controller, or use --mem max"
	}
}
