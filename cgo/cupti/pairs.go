package cupti

import "github.com/moeprobe/moeprobe/analysis/event"

// launches makes one event of a runtime call and the driver call inside it,
// which share a correlation id and usually arrive together.
type launches struct {
	held    event.Launch
	holding bool
	// recent has the ids passed on lately, for a pair that a buffer's end split.
	recent [1 << 14]int64
}

func (l *launches) add(next event.Launch, sink event.Sink) {
	if next.Correlation != 0 {
		if l.holding && l.held.Correlation == next.Correlation {
			graph := l.held.Graph || next.Graph
			if next.Duration > l.held.Duration {
				l.held = next
			}
			l.held.Graph = graph
			return
		}
		slot := &l.recent[next.Correlation%int64(len(l.recent))]
		if *slot == next.Correlation {
			return
		}
		*slot = next.Correlation
	}
	l.release(sink)
	l.held, l.holding = next, true
}

func (l *launches) release(sink event.Sink) {
	if l.holding {
		sink.Add(&l.held)
		l.holding = false
	}
}

// maxLoneMarkers bounds the ends whose partner was lost, or lay outside a window.
const maxLoneMarkers = 1 << 16

type marker struct {
	event.Header
	thread int64
	name   string
	isEnd  bool
}

// ranges pairs the ends of NVTX ranges, which may arrive in either order.
type ranges struct {
	// Markers move to older when lone is full, and are given up when it is full again.
	lone, older map[uint32]marker
	paired      event.Range
}

func (r *ranges) add(id uint32, m marker, sink event.Sink) {
	other, found := r.lone[id]
	if !found {
		other, found = r.older[id]
	}
	start, end := other, m
	if other.isEnd {
		start, end = m, other
	}
	if found && start.isEnd != end.isEnd && end.Time >= start.Time {
		delete(r.lone, id)
		delete(r.older, id)
		r.paired = event.Range{Header: start.Header, Duration: end.Time.Sub(start.Time), Thread: start.thread, Name: start.name}
		sink.Add(&r.paired)
		return
	}
	if r.lone == nil || len(r.lone) >= maxLoneMarkers {
		if len(r.older) > 0 {
			sink.Add(&event.Loss{Header: m.Header, Of: event.KindRange, Count: int64(len(r.older)), Reason: "only one end was seen"})
		}
		r.lone, r.older = map[uint32]marker{}, r.lone
	}
	r.lone[id] = m
}
