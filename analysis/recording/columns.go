package recording

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/moeprobe/moeprobe/analysis/event"
)

// table gathers the events of one kind until they are written as a section.
type table struct {
	width   int
	deltas  uint32
	names   nameList
	numbers []int64
	bytes   []byte
	rows    []tableRow
	used    [maxNumbers]int64 // all bits that are set in each column
	columns [maxNumbers][]byte
}

// nameList is the distinct names of a section. The first is always the empty one.
type nameList struct {
	list  []string
	index map[string]int
	bytes int
}

func (n *nameList) indexOf(name string) int {
	if name == "" {
		return 0
	}
	index, known := n.index[name]
	if !known {
		if n.index == nil {
			n.index = map[string]int{}
		}
		n.list, n.bytes = append(n.list, name), n.bytes+len(name)
		index, n.index[name] = len(n.list), len(n.list)
	}
	return index
}

type tableRow struct {
	time               int64
	index              int32
	bytesFrom, bytesTo int32
}

// add takes an event apart in r, and returns how many bytes the table grew by.
func (t *table) add(e event.Event, r *row) int {
	from, nameBytes := len(t.bytes), t.names.bytes
	r.bytes, r.names = r.bytes[:0], &t.names
	r.transfer(e)
	t.width, t.deltas = r.count, r.deltas
	if len(t.rows) == cap(t.rows) { // doubling copies far less than append's growth does
		t.rows, t.numbers = slices.Grow(t.rows, len(t.rows)), slices.Grow(t.numbers, len(t.numbers))
	}
	t.numbers = append(t.numbers, r.numbers[:r.count]...)
	for i, value := range r.numbers[:r.count] {
		t.used[i] |= value
	}
	t.bytes = append(t.bytes, r.bytes...)
	t.rows = append(t.rows, tableRow{r.numbers[columnTime], int32(len(t.rows)), int32(from), int32(len(t.bytes))})
	return 8*r.count + len(r.bytes) + t.names.bytes - nameBytes
}

// sort puts the rows in time order. They mostly arrive within a few places of
// it, which insertion mends far faster than a general sort.
func (t *table) sort() {
	moves := 8 * len(t.rows)
	for i := 1; i < len(t.rows) && moves > 0; i++ {
		r, at := t.rows[i], i
		for ; at > 0 && t.rows[at-1].time > r.time; at-- {
			t.rows[at] = t.rows[at-1]
		}
		t.rows[at], moves = r, moves-(i-at)
	}
	if moves <= 0 {
		slices.SortFunc(t.rows, func(a, b tableRow) int { return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.index, b.index)) })
	}
}

// appendNumbers appends the columns of numbers. It goes through them a tile of
// rows at a time, which stays in the processor's cache for all columns.
func (t *table) appendNumbers(out []byte) []byte {
	const tileRows = 128
	var previous [maxNumbers]int64
	var room [tileRows * binary.MaxVarintLen64]byte
	for tile := range slices.Chunk(t.rows, tileRows) {
		for i := range t.width {
			if t.used[i] == 0 && i != columnTime {
				continue // a missing column reads as zeros
			}
			n, base, keep := 0, previous[i], -int64(t.deltas>>i&1)
			for _, r := range tile {
				value := t.numbers[int(r.index)*t.width+i]
				n += binary.PutVarint(room[n:], value-base)
				base = value & keep
			}
			t.columns[i], previous[i] = append(t.columns[i], room[:n]...), base
		}
	}
	for i, column := range t.columns[:t.width] {
		if len(column) > 0 {
			out = appendBlock(binary.AppendUvarint(out, uint64(columnOf(i))), column)
		}
		t.columns[i], t.used[i] = column[:0], 0
	}
	return out
}

// drain appends the rows to out as columns in time order, and empties the table.
func (t *table) drain(out []byte, scratch *[]byte) ([]byte, event.Time) {
	t.sort()
	out = t.appendNumbers(binary.AppendUvarint(out, uint64(len(t.rows))))
	column := *scratch
	column = column[:0]
	for _, r := range t.rows {
		column = append(column, t.bytes[r.bytesFrom:r.bytesTo]...)
	}
	out = appendBlock(binary.AppendUvarint(out, columnBytes), column)
	column = column[:0]
	for _, name := range t.names.list {
		column = appendBlock(column, []byte(name))
	}
	out = appendBlock(binary.AppendUvarint(out, columnNames), column)
	*scratch, t.names = column, nameList{}

	first := event.Time(t.rows[0].time)
	t.numbers, t.bytes, t.rows = t.numbers[:0], t.bytes[:0], t.rows[:0]
	return out, first
}

var errMalformed = errors.New("its events are malformed")

// cursor walks a section. A column that the file lacks reads as zeros.
type cursor struct {
	event   event.Event
	time    event.Time
	order   int // breaks ties in time
	size    int
	left    uint64
	columns [][]byte
	row     row
}

func newCursor(e event.Event, section []byte) (*cursor, error) {
	shape := row{names: new(nameList)}
	shape.transfer(e)
	c := &cursor{event: e, size: len(section), columns: make([][]byte, shape.count)}
	c.row = row{reading: true, deltas: shape.deltas, names: &nameList{list: []string{""}}}
	var ok bool
	if c.left, ok = takeUvarint(&section); !ok {
		return nil, errMalformed
	}
	for len(section) > 0 {
		id, hasID := takeUvarint(&section)
		column, hasColumn := takeBlock(&section)
		if !hasID || !hasColumn {
			return nil, errMalformed
		}
		if id == columnBytes {
			c.row.bytes = column
		}
		for id == columnNames && len(column) > 0 {
			name, ok := takeBlock(&column)
			if !ok || len(name) == 0 {
				return nil, errMalformed
			}
			c.row.names.list = append(c.row.names.list, string(name))
		}
		for i := range c.columns {
			if uint64(columnOf(i)) == id {
				c.columns[i] = column
			}
		}
	}
	if c.left > uint64(len(c.columns[columnTime])) {
		return nil, errMalformed
	}
	return c, nil
}

// next loads the next event, and returns false at the end.
func (c *cursor) next() (bool, error) {
	if c.left == 0 {
		return false, nil
	}
	c.left--
	for i, column := range c.columns {
		if column == nil {
			continue
		}
		value, size := binary.Varint(column)
		if size <= 0 {
			return false, errMalformed
		}
		c.columns[i] = column[size:]
		if c.row.deltas>>i&1 == 1 {
			value += c.row.numbers[i]
		}
		c.row.numbers[i] = value
	}
	c.row.transfer(c.event)
	if c.row.broken {
		return false, errMalformed
	}
	c.time = event.Time(c.row.numbers[columnTime])
	return true, nil
}
