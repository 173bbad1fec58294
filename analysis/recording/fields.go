package recording

import (
	"encoding/binary"

	"github.com/moeprobe/moeprobe/analysis/event"
)

// Column numbers are stored in the file. Those up to firstFieldColumn are for
// what all kinds share; a kind's own fields follow in the order of transfer.
const (
	columnTime = iota
	columnProcess
	columnStep
	headerColumns

	columnBytes      = 7
	firstFieldColumn = 8

	maxNumbers = headerColumns + 8
)

// row is one event taken apart. Strings and lists put their length among the
// numbers and their content into bytes.
type row struct {
	numbers [maxNumbers]int64
	count   int
	bytes   []byte
	reading bool
	broken  bool
}

// transfer copies an event to the row, or the row to the event if it is being
// read. It is the one definition of each kind's columns: add new ones at the end.
func (r *row) transfer(e event.Event) {
	r.count = 0
	head := e.Head()
	number(r, &head.Time)
	number(r, &head.Process)
	number(r, &head.Step)
	switch e := e.(type) {
	case *event.Pages:
		number(r, &e.Op)
		number(r, &e.File)
		number(r, &e.Offset)
		number(r, &e.Size)
	case *event.Wait:
		number(r, &e.Duration)
		number(r, &e.File)
		number(r, &e.Offset)
	case *event.Step:
		number(r, &e.Duration)
		number(r, &e.Phase)
		number(r, &e.Tokens)
		number(r, &e.KernelReadBytes)
		r.flag(&e.Unfinished)
		r.flag(&e.Inferred)
	case *event.Routing:
		number(r, &e.Block)
		number(r, &e.TopK)
		r.list(&e.Experts)
	case *event.Placement:
		r.text(&e.Tensor)
		r.text(&e.Buffer)
		r.flag(&e.Mapped)
	case *event.Memory:
		number(r, &e.RSS)
		number(r, &e.Anon)
		number(r, &e.File)
		number(r, &e.Swap)
		number(r, &e.Locked)
	case *event.Timing:
		number(r, &e.Phase)
		number(r, &e.Tokens)
		number(r, &e.Duration)
	case *event.Loss:
		number(r, &e.Of)
		number(r, &e.Count)
	case *event.Notice:
		r.text(&e.Code)
		r.text(&e.Message)
	}
}

// newEvent returns nil for a kind that a later version added.
func newEvent(kind event.Kind) event.Event {
	switch kind {
	case event.KindPages:
		return new(event.Pages)
	case event.KindWait:
		return new(event.Wait)
	case event.KindStep:
		return new(event.Step)
	case event.KindRouting:
		return new(event.Routing)
	case event.KindPlacement:
		return new(event.Placement)
	case event.KindMemory:
		return new(event.Memory)
	case event.KindTiming:
		return new(event.Timing)
	case event.KindLoss:
		return new(event.Loss)
	case event.KindNotice:
		return new(event.Notice)
	case event.KindScan:
		return new(event.Scan)
	}
	return nil
}

func number[T ~uint8 | ~int | ~int32 | ~int64](r *row, value *T) {
	if r.reading {
		*value = T(r.numbers[r.count])
	} else {
		r.numbers[r.count] = int64(*value)
	}
	r.count++
}

func (r *row) flag(value *bool) {
	var bit int
	if *value {
		bit = 1
	}
	number(r, &bit)
	*value = bit != 0
}

// length transfers the length of something that takes at least a byte for each element.
func (r *row) length(n int) int {
	number(r, &n)
	if r.reading && (n < 0 || n > len(r.bytes)) {
		r.broken = true
		return 0
	}
	return n
}

func (r *row) text(value *string) {
	n := r.length(len(*value))
	if r.reading {
		*value, r.bytes = string(r.bytes[:n]), r.bytes[n:]
	} else {
		r.bytes = append(r.bytes, *value...)
	}
}

func (r *row) list(values *[]int32) {
	n := r.length(len(*values))
	if !r.reading {
		for _, value := range *values {
			r.bytes = binary.AppendUvarint(r.bytes, uint64(uint32(value)))
		}
		return
	}
	*values = (*values)[:0]
	for range n {
		value, ok := takeUvarint(&r.bytes)
		if !ok {
			r.broken = true
			return
		}
		*values = append(*values, int32(value))
	}
}

func takeUvarint(data *[]byte) (uint64, bool) {
	value, size := binary.Uvarint(*data)
	if size <= 0 {
		return 0, false
	}
	*data = (*data)[size:]
	return value, true
}

// takeBlock takes a length and that many bytes.
func takeBlock(data *[]byte) ([]byte, bool) {
	length, ok := takeUvarint(data)
	if !ok || length > uint64(len(*data)) {
		return nil, false
	}
	block := (*data)[:length]
	*data = (*data)[length:]
	return block, true
}

func appendBlock(out, block []byte) []byte {
	return append(binary.AppendUvarint(out, uint64(len(block))), block...)
}

// columnOf returns the column that stores a row's i-th number.
func columnOf(i int) int {
	if i < headerColumns {
		return i
	}
	return firstFieldColumn + i - headerColumns
}
