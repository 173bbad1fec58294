package pagecache

import (
	"encoding/binary"
	"math/bits"

	"github.com/moeprobe/moeprobe/analysis/event"
)

// restFactor keeps sampling to a fifth of one core, however large the model.
const restFactor = 4

type sampler struct {
	files   *Files
	cached  [][]byte // a bit for each page of each file
	due     event.Time
	arrival event.PageOp
}

// Sample returns the fallback probe, for files whose residency can be seen. Its first Drain
// passes on what is cached already. It cannot tell who read a page, and sees no
// waits and no direct reads.
func Sample(files *Files) Watcher {
	s := &sampler{files: files, arrival: event.PageResident}
	for _, file := range files.files {
		s.cached = append(s.cached, make([]byte, (file.pageCount()+7)/8))
	}
	return s
}

func (s *sampler) Drain(sink event.Sink) error {
	if event.Now() < s.due {
		return nil
	}
	return s.look(sink)
}

func (s *sampler) Close(sink event.Sink) error { return s.look(sink) }

func (s *sampler) look(sink event.Sink) error {
	began := event.Now()
	ranges := rangeJoiner{sink: sink}
	err := s.files.scan(func(file int, firstPage int64, marks []byte) {
		now := event.Now()
		cached := s.cached[file][firstPage/8:]
		for i := 0; i < len(marks); i += 8 {
			present := packMarks(marks[i:])
			for changed := present ^ cached[i/8]; changed != 0; changed &= changed - 1 {
				bit := bits.TrailingZeros8(changed)
				op := event.PageEvicted
				if present>>bit&1 == 1 {
					op = s.arrival
				}
				ranges.add(now, op, file, firstPage+int64(i+bit))
			}
			cached[i/8] = present
		}
		ranges.flush()
	})
	sink.Add(&event.Scan{Header: event.Header{Time: began}})
	s.arrival = event.PageRead
	ended := event.Now()
	s.due = ended.Add(restFactor * ended.Sub(began))
	return err
}

// packMarks gathers the low bits of up to eight marks into one byte.
func packMarks(marks []byte) byte {
	var eight [8]byte
	copy(eight[:], marks)
	return byte((binary.LittleEndian.Uint64(eight[:]) & 0x0101010101010101) * 0x0102040810204080 >> 56)
}
