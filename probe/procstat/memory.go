// Package procstat reads what /proc says of this host and of a process tree.
package procstat

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/procfs"

	"github.com/moeprobe/moeprobe/analysis/event"
)

// Memory sums the memory of a process's descendants. It returns false if none is alive.
func Memory(ancestor int) (event.Memory, bool) {
	sum := event.Memory{Header: event.Header{Time: event.Now()}}
	for queue := children(ancestor); len(queue) > 0; queue = append(queue[1:], children(queue[0])...) {
		process, err := procfs.NewProc(queue[0])
		if err != nil {
			continue
		}
		status, err := process.NewStatus()
		if err != nil {
			continue
		}
		sum.RSS += int64(status.VmRSS)
		sum.Anon += int64(status.RssAnon)
		sum.File += int64(status.RssFile)
		sum.Swap += int64(status.VmSwap)
		sum.Locked += int64(status.VmLck)
	}
	return sum, sum.RSS > 0
}

var listsChildren = sync.OnceValue(func() bool {
	_, err := os.Stat("/proc/thread-self/children")
	return err == nil
})

func children(parent int) []int {
	if !listsChildren() {
		return searchChildren(parent)
	}
	var pids []int
	tasks := filepath.Join("/proc", strconv.Itoa(parent), "task")
	threads, _ := os.ReadDir(tasks) // a process may end at any moment
	for _, thread := range threads {
		list, _ := os.ReadFile(filepath.Join(tasks, thread.Name(), "children"))
		for field := range strings.FieldsSeq(string(list)) {
			if pid, err := strconv.Atoi(field); err == nil {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// searchChildren is the slow way, for kernels without CONFIG_PROC_CHILDREN.
func searchChildren(parent int) []int {
	var pids []int
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && stat.PPID == parent {
			pids = append(pids, process.PID)
		}
	}
	return pids
}
