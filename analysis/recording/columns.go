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
	numbers []int64
	bytes   []byte
	rows    []tableRow
}

type tableRow struct {
	time               int64
	index              int32
	bytesFrom, bytesTo int32
}

func (t *table) add(r *row) {
	from := len(t.bytes)
	t.width = r.count
	if len(t.rows) == cap(t.rows) { // doubling copies far less than append's growth does
		t.rows, t.numbers = slices.Grow(t.rows, len(t.rows)), slices.Grow(t.numbers, len(t.numbers))
	}
	t.numbers = append(t.numbers, r.numbers[:r.count]...)
	t.bytes = append(t.bytes, r.bytes...)
	t.rows = append(t.rows, tableRow{r.numbers[columnTime], int32(len(t.rows)), int32(from), int32(len(t.bytes))})
}

// drain appends the rows to out as columns in time order, and empties the table.
func (t *table) drain(out []byte, scratch *[]byte) ([]byte, event.Time) {
	slices.SortFunc(t.rows, func(a, b tableRow) int {
		if a.time != b.time {
			return cmp.Compare(a.time, b.time)
		}
		return cmp.Compare(a.index, b.index)
	})
	out = binary.AppendUvarint(out, uint64(len(t.rows)))
	column := *scratch
	for i := range t.width {
		column = column[:0]
		var base int64
		for _, r := range t.rows {
			value := t.numbers[int(r.index)*t.width+i]
			column = binary.AppendVarint(column, value-base)
			if i < headerColumns {
				base = value
			}
		}
		out = appendBlock(binary.AppendUvarint(out, uint64(columnOf(i))), column)
	}
	column = column[:0]
	for _, r := range t.rows {
		column = append(column, t.bytes[r.bytesFrom:r.bytesTo]...)
	}
	out = appendBlock(binary.AppendUvarint(out, columnBytes), column)
	*scratch = column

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
	columns [maxNumbers][]byte
	row     row
}

func newCursor(e event.Event, section []byte) (*cursor, error) {
	c := &cursor{event: e, size: len(section), row: row{reading: true}}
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
	for i, column := range &c.columns {
		if column == nil {
			continue
		}
		value, size := binary.Varint(column)
		if size <= 0 {
			return false, errMalformed
		}
		c.columns[i] = column[size:]
		if i < headerColumns {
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
