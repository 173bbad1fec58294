package trace

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/moeprobe/moeprobe/analysis/event"
	"github.com/moeprobe/moeprobe/internal/testenv"
)

func TestWindowsKeepWholeStepsAndTheirSamples(t *testing.T) {
	var recorded testenv.Events
	w := newWindows(&recorded, func(string, ...any) {})
	w.begin(10, true)
	w.mark(20, false)
	w.mark(30, true)
	for _, e := range []event.Event{
		&event.Step{Header: event.Header{Time: 19, Step: 1}},
		&event.Routing{Header: event.Header{Time: 21, Step: 1}},
		&event.Step{Header: event.Header{Time: 29, Step: 2}},
		&event.Routing{Header: event.Header{Time: 31, Step: 2}},
		&event.Routing{Header: event.Header{Time: 32, Step: 2, Process: 7}},
		&event.Telemetry{Header: event.Header{Time: 22}},
		&event.Telemetry{Header: event.Header{Time: 33}},
		&event.Work{Header: event.Header{Time: 23}}, // queued before the window closed
	} {
		w.Add(e)
	}
	w.finish(40)
	var times []event.Time
	for _, e := range recorded {
		times = append(times, e.Head().Time)
	}
	if diff := cmp.Diff([]event.Time{10, 20, 30, 19, 21, 32, 33, 23, 40}, times); diff != "" {
		t.Error(diff)
	}
}

func TestChooseTrace(t *testing.T) {
	var sockets strings.Builder
	for _, name := range []string{"@moeprobe-trace-10-1000", "@moeprobe-trace-10-1000", "/run/other", "@moeprobe-trace-20-1001", "@moeprobe-trace-30-1001"} {
		fmt.Fprintln(&sockets, "0000000000000000: 00000002 00000000 00010000 0001 01 1234", name)
	}
	for _, c := range []struct {
		wanted, uid int
		result      string
	}{
		{0, 1000, "10 1000 <nil>"},
		{20, 0, "20 1001 <nil>"},
		{0, 1001, "one: 20 30"},
		{0, 0, "no moeprobe trace of yours"},
		{1, 1000, "process 1 is not"},
	} {
		if got := fmt.Sprintln(chooseTrace(sockets.String(), c.wanted, c.uid)); !strings.Contains(got, c.result) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
