// Package pagecache watches and evicts the cached pages of a model's files.
//
// Trace is exact but needs the right to load eBPF. Sample needs no privileges,
// and misses whatever comes and goes between two looks.
package pagecache

import (
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/moeprobe/moeprobe/analysis/event"
)

// Watcher is a running probe.
type Watcher interface {
	// Drain passes on what has happened since the last call. It should be
	// called every 100 ms or sooner.
	Drain(sink event.Sink) error
	// Close passes on what remains and stops the probe.
	Close(sink event.Sink) error
}

// Files is a model's files, held open so that they keep their identity.
type Files struct {
	files []mappedFile
	marks []byte // scratch space for mincore
}

type mappedFile struct {
	*os.File
	size int64
	// pages is never touched. It ends one page past the file, see Visible.
	pages []byte
}

var pageSize = int64(os.Getpagesize())

// scanPages bounds the memory of a residency scan.
const scanPages = 1 << 16

// Open opens the files without reading them.
func Open(paths []string) (*Files, error) {
	f := &Files{marks: make([]byte, scanPages)}
	for _, path := range paths {
		file, err := openMapped(path)
		if err != nil {
			f.Close()
			return nil, err
		}
		f.files = append(f.files, file)
	}
	return f, nil
}

func openMapped(path string) (mappedFile, error) {
	file, err := os.Open(path)
	if err != nil {
		return mappedFile{}, err
	}
	m := mappedFile{File: file}
	info, err := file.Stat()
	if err == nil {
		m.size = info.Size()
		m.pages, err = unix.Mmap(int(file.Fd()), 0, int((m.pageCount()+1)*pageSize), unix.PROT_READ, unix.MAP_SHARED)
	}
	if err != nil {
		_ = file.Close()
		return mappedFile{}, fmt.Errorf("map %s: %w", path, err)
	}
	return m, nil
}

func (m *mappedFile) pageCount() int64 { return (m.size + pageSize - 1) / pageSize }

// Close releases the files.
func (f *Files) Close() {
	for _, file := range f.files {
		_ = unix.Munmap(file.pages)
		_ = file.Close()
	}
}

// ErrBlind means that the kernel hides which pages are cached.
var ErrBlind = errors.New("the kernel shows which pages are cached only to a user who owns the model or may write to it")

// Visible returns ErrBlind if mincore would claim that every page is cached.
func (f *Files) Visible() error {
	for _, file := range f.files {
		// A blind mincore says so of the page past the end too. A large folio may
		// really cover that page, so the right to look decides the doubtful case.
		if err := file.mincore(file.pageCount(), f.marks[:1]); err != nil {
			return err
		}
		if f.marks[0]&1 == 1 && !file.ownedOrWritable() {
			return ErrBlind
		}
	}
	return nil
}

func (m *mappedFile) ownedOrWritable() bool {
	// O_NOATIME is allowed on the same terms: to the owner, and with CAP_FOWNER.
	if _, err := unix.FcntlInt(m.Fd(), unix.F_SETFL, unix.O_NOATIME); err == nil {
		return true
	}
	return unix.Faccessat(unix.AT_FDCWD, m.Name(), unix.W_OK, unix.AT_EACCESS) == nil
}

func (m *mappedFile) mincore(firstPage int64, marks []byte) error {
	start := unsafe.Pointer(&m.pages[firstPage*pageSize])
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(start), uintptr(int64(len(marks))*pageSize), uintptr(unsafe.Pointer(&marks[0])))
	if errno != 0 {
		return fmt.Errorf("look at the cached pages of %s: %w", m.Name(), errno)
	}
	return nil
}

// scan calls visit with the residency marks of every page, a window at a time.
func (f *Files) scan(visit func(file int, firstPage int64, marks []byte)) error {
	for i, file := range f.files {
		for first := int64(0); first < file.pageCount(); first += scanPages {
			marks := f.marks[:min(scanPages, file.pageCount()-first)]
			if err := file.mincore(first, marks); err != nil {
				return err
			}
			visit(i, first, marks)
		}
	}
	return nil
}

// Resident passes the cached ranges to sink, which may be nil, and returns their bytes.
func (f *Files) Resident(sink event.Sink) (int64, error) {
	if err := f.Visible(); err != nil {
		return 0, err
	}
	var bytes int64
	ranges := rangeJoiner{sink: sink}
	now := event.Now()
	err := f.scan(func(file int, firstPage int64, marks []byte) {
		for i, mark := range marks {
			if mark&1 == 1 {
				page := firstPage + int64(i)
				bytes += min(pageSize, f.files[file].size-page*pageSize)
				ranges.add(now, event.PageResident, file, page)
			}
		}
	})
	ranges.flush()
	return bytes, err
}

// Evict drops the files' pages from the cache and returns how many bytes stayed:
// those that another process has mapped, and all on tmpfs. It returns ErrBlind
// if it evicted but could not check.
func (f *Files) Evict() (stayed int64, err error) {
	// Pages still being read ahead are locked, and go only on a later try.
	for attempt := range 3 {
		time.Sleep(time.Duration(attempt) * 50 * time.Millisecond)
		for _, file := range f.files {
			// Dirty pages would stay. Read-only file systems refuse, and have none.
			_ = unix.Fdatasync(int(file.Fd()))
			if err := unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED); err != nil {
				return 0, fmt.Errorf("evict %s from the page cache: %w", file.Name(), err)
			}
		}
		if stayed, err = f.Resident(nil); err != nil || stayed == 0 {
			break
		}
	}
	return stayed, err
}

// rangeJoiner turns single pages into ranges.
type rangeJoiner struct {
	sink event.Sink
	held event.Pages
}

func (j *rangeJoiner) add(now event.Time, op event.PageOp, file int, page int64) {
	held := &j.held
	if held.Size > 0 && held.Op == op && int(held.File) == file && held.Offset+held.Size == page*pageSize {
		held.Size += pageSize
		return
	}
	j.flush()
	*held = event.Pages{Header: event.Header{Time: now}, Op: op, File: int32(file), Offset: page * pageSize, Size: pageSize}
}

func (j *rangeJoiner) flush() {
	if j.held.Size > 0 && j.sink != nil {
		j.sink.Add(&j.held)
	}
	j.held.Size = 0
}
