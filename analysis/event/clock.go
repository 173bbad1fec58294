package event

import "golang.org/x/sys/unix"

// Now reads the clock that all collectors share.
func Now() Time {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // cannot fail for this clock
	return Time(now.Nano())
}
