package pagecache

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/moeprobe/moeprobe/analysis/event"
	"github.com/moeprobe/moeprobe/analysis/recording"
	"github.com/moeprobe/moeprobe/internal/testenv"
)

// pipeline is the whole path from the kernel to a recording. Its file is all
// holes, which enter the page cache faster than any disk could deliver.
type pipeline struct {
	path         string
	files        *Files
	recorder     *recording.Writer
	events, lost int64
}

const sparseBytes = 512 << 20

func newPipeline(b *testing.B) *pipeline {
	dir := testenv.DiskDir(b)
	p := &pipeline{path: filepath.Join(dir, "holes")}
	check(b, os.WriteFile(p.path, nil, 0o644))
	check(b, os.Truncate(p.path, sparseBytes))
	var err error
	p.files, err = Open([]string{p.path})
	check(b, err)
	p.recorder, err = recording.Create(filepath.Join(dir, "run.moe"), false)
	check(b, err)
	check(b, p.recorder.Begin(&event.Run{}))
	b.Cleanup(func() {
		p.files.Close()
		check(b, p.recorder.Close(""))
	})
	return p
}

func (p *pipeline) Add(e event.Event) {
	if loss, ok := e.(*event.Loss); ok {
		p.lost += loss.Count
	}
	p.events++
	p.recorder.Add(e)
}

func (p *pipeline) evict(b *testing.B) {
	check(b, unix.Fadvise(int(p.files.files[0].Fd()), 0, 0, unix.FADV_DONTNEED))
}

// BenchmarkKernelSide adds and evicts single pages in bursts, with and without
// the probe, and gives what the probe adds to each.
func BenchmarkKernelSide(b *testing.B) {
	p := newPipeline(b)
	// The fastest of many cycles is the one least disturbed by anything else.
	cycle := func(adding, evicting *time.Duration) {
		began := time.Now()
		check(b, engine("willneed", p.path, 0, sparseBytes).Run())
		added := time.Now()
		p.evict(b)
		*adding, *evicting = min(*adding, added.Sub(began)), min(*evicting, time.Since(added))
	}
	bareAdd, bareEvict, add, evict := time.Hour, time.Hour, time.Hour, time.Hour
	var pages float64
	perCycle := float64(sparseBytes / pageSize)
	for b.Loop() {
		for range 20 {
			cycle(&bareAdd, &bareEvict)
			tracer := traced(b, p.files, 0)
			cycle(&add, &evict)
			check(b, tracer.Close(p))
			pages += perCycle
		}
	}
	b.ReportMetric(float64(add-bareAdd)/perCycle, "ns/insertion")
	b.ReportMetric(float64(evict-bareEvict)/perCycle, "ns/eviction")
	b.ReportMetric(perCycle/evict.Seconds(), "burst-pages/s")
	b.ReportMetric(2*pages/float64(p.events), "pages/event")
	b.ReportMetric(float64(p.lost), "lost")
}

// BenchmarkReaderSide fills the ring with records of single faults, and times
// only their way into the recording: the rate that holds even if nothing merges.
func BenchmarkReaderSide(b *testing.B) {
	p := newPipeline(b)
	tracer := traced(b, p.files, 0)
	var reading time.Duration
	for b.Loop() {
		for range 16 {
			// Evicting adds few events, since those merge.
			check(b, engine("exact", p.path, 0, 100_000*pageSize).Run())
			p.evict(b)
			began := time.Now()
			check(b, tracer.Drain(p))
			check(b, p.recorder.Commit())
			reading += time.Since(began)
		}
	}
	check(b, tracer.Close(p))
	b.ReportMetric(float64(p.events)/reading.Seconds(), "events/s")
	b.ReportMetric(float64(p.events)/float64(16*b.N), "events/drain")
	b.ReportMetric(float64(p.lost), "lost")
}
