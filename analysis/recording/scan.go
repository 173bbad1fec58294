package recording

import (
	"container/heap"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/moeprobe/moeprobe/analysis/event"
)

// maxMergeBytes bounds the sections that overlap in time. Collectors deliver
// within a second or so, which needs a few.
const maxMergeBytes = 1 << 30

// Scan implements event.Source. Events with equal times come in the order of
// their chunks, then of their kinds.
func (r *Reader) Scan(run int, visit func(event.Event), kinds ...event.Kind) error {
	m := merger{reader: r, kinds: kinds}
	for _, place := range r.stored[run].chunks {
		err := m.deliver(place.first, visit)
		if err == nil {
			err = m.open(place)
		}
		if err != nil {
			return fmt.Errorf("read %s near byte %d: %w", r.name, place.offset, err)
		}
	}
	if err := m.deliver(math.MaxInt64, visit); err != nil {
		return fmt.Errorf("read the end of run %d in %s: %w", run+1, r.name, err)
	}
	return nil
}

type merger struct {
	reader  *Reader
	kinds   []event.Kind
	cursors cursorHeap
	opened  int
	bytes   int
}

// deliver visits the open sections' events up to a time.
func (m *merger) deliver(until event.Time, visit func(event.Event)) error {
	for len(m.cursors) > 0 && m.cursors[0].time <= until {
		c := m.cursors[0]
		visit(c.event)
		more, err := c.next()
		switch {
		case err != nil:
			return err
		case more:
			heap.Fix(&m.cursors, 0)
		default:
			m.bytes -= c.size
			heap.Pop(&m.cursors)
		}
	}
	return nil
}

func (m *merger) open(place chunkPlace) error {
	payload, err := m.reader.read(place)
	if err != nil {
		return err
	}
	for len(payload) > 0 {
		kind, hasKind := takeUvarint(&payload)
		packed, hasSection := takeBlock(&payload)
		if !hasKind || !hasSection {
			return errMalformed
		}
		e := newEvent(event.Kind(min(kind, math.MaxUint8)))
		if e == nil || len(m.kinds) > 0 && !slices.Contains(m.kinds, e.Kind()) {
			continue
		}
		if err := m.openSection(e, packed); err != nil {
			return err
		}
	}
	return nil
}

func (m *merger) openSection(e event.Event, packed []byte) error {
	section, err := m.reader.decoder.DecodeAll(packed, nil)
	if err != nil {
		return err
	}
	c, err := newCursor(e, section)
	if err != nil {
		return err
	}
	if more, err := c.next(); !more {
		return err
	}
	if m.bytes += c.size; m.bytes > maxMergeBytes {
		return errors.New("over 1 GiB of its events overlap in time")
	}
	c.order = m.opened
	m.opened++
	heap.Push(&m.cursors, c)
	return nil
}

type cursorHeap []*cursor

func (h cursorHeap) Len() int      { return len(h) }
func (h cursorHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *cursorHeap) Push(c any)   { *h = append(*h, c.(*cursor)) }

func (h cursorHeap) Less(i, j int) bool {
	return h[i].time < h[j].time || h[i].time == h[j].time && h[i].order < h[j].order
}

func (h *cursorHeap) Pop() any {
	last := len(*h) - 1
	c := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return c
}
