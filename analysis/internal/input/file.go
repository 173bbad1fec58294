// Package input opens text files as people save them: plain, gzip or zstd, in
// UTF-8 or UTF-16, with any line ending, whole or cut off. It goes by content,
// never by name, and streams, so a pipe works too.
//
// Errors give the cause only. The caller, who knows what the file was meant to
// be, adds its name.
package input

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const (
	bufferBytes = 64 << 10

	maxCompressions = 2         // a server may compress a file that already is
	maxZstdWindow   = 128 << 20 // what zstd --long uses, and all that plain zstd -d accepts
)

// File reads the text in a file as UTF-8, without a byte-order mark. Where a
// compressed stream is cut off, it gives what the stream holds and then io.EOF.
type File struct {
	text   io.Reader
	file   *os.File
	zstd   []*zstd.Decoder
	cutOff bool
}

// Open opens the file at path. The caller closes it.
func Open(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	f := &File{file: file}
	if err := f.start(); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

func (f *File) start() error {
	r := bufio.NewReaderSize(&stage{owner: f, r: f.file}, bufferBytes)
	for depth := 0; ; depth++ {
		head, err := r.Peek(4)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		format := compression(head)
		if format == "" {
			f.text = decodeText(r, head)
			return nil
		}
		if depth == maxCompressions {
			return fmt.Errorf("compressed more than %d times over", maxCompressions)
		}
		next := &stage{owner: f, format: format}
		next.r, err = f.decompress(format, r)
		next.err = next.explain(err)
		r = bufio.NewReaderSize(next, bufferBytes)
	}
}

func compression(head []byte) string {
	switch {
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		return "gzip"
	case bytes.HasPrefix(head, []byte("\x28\xb5\x2f\xfd")):
		return "zstd"
	case len(head) == 4 && head[0]&0xf0 == 0x50 && string(head[1:]) == "\x2a\x4d\x18":
		return "zstd" // a skippable frame, which pzstd writes first
	}
	return ""
}

func (f *File) decompress(format string, r io.Reader) (io.Reader, error) {
	if format == "gzip" {
		return gzip.NewReader(r)
	}
	decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxZstdWindow))
	if err == nil {
		f.zstd = append(f.zstd, decoder)
	}
	return decoder, err
}

func (f *File) Read(p []byte) (int, error) { return f.text.Read(p) }

// CutOff reports whether a compressed stream ended early. It is final once
// Read has returned io.EOF.
func (f *File) CutOff() bool { return f.cutOff }

// Close releases the file.
func (f *File) Close() error {
	for _, decoder := range f.zstd {
		decoder.Close()
	}
	return f.file.Close()
}

// stage reads the file itself or one decompressor, and keeps to its first error.
type stage struct {
	owner  *File
	format string // empty for the file itself
	r      io.Reader
	err    error
}

func (s *stage) Read(p []byte) (n int, err error) {
	if s.err == nil {
		n, err = s.r.Read(p)
		s.err = s.explain(err)
	}
	return n, s.err
}

func (s *stage) explain(err error) error {
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		s.owner.cutOff = true
		return io.EOF
	case s.format != "":
		return fmt.Errorf("unreadable %s data: %w", s.format, err)
	}
	return withoutPath(err)
}

func withoutPath(err error) error {
	var pathErr *fs.PathError
	if errors.As(err, &pathErr) {
		return pathErr.Err
	}
	return err
}
