package recording

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/moeprobe/moeprobe/analysis/internal/input"
)

// openSeekable opens a recording so that it can be read many times. A pipe or a
// compressed file is first copied to a temporary file that has no name.
func openSeekable(path string) (*os.File, int64, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, 0, fmt.Errorf("%s does not exist", path)
	case err != nil:
		return nil, 0, err
	case info.IsDir():
		return nil, 0, fmt.Errorf("%s is a folder, not a recording", path)
	case !info.Mode().IsRegular():
		return unpack(path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	start := make([]byte, 4)
	_, _ = file.ReadAt(start, 0) // the reader reports a short or unreadable file
	if bytes.HasPrefix(start, []byte("\x1f\x8b")) || string(start) == "\x28\xb5\x2f\xfd" {
		_ = file.Close()
		return unpack(path)
	}
	return file, info.Size(), nil
}

func unpack(path string) (*os.File, int64, error) {
	packed, err := input.Open(path)
	if err != nil {
		return nil, 0, fmt.Errorf("%s: %w", path, err)
	}
	defer func() { _ = packed.Close() }()
	plain, err := os.CreateTemp("", "moeprobe-")
	if err != nil {
		return nil, 0, fmt.Errorf("unpack %s: %w", path, err)
	}
	_ = os.Remove(plain.Name())

	// Of a foreign file, the start is enough to refuse it.
	var start bytes.Buffer
	size, err := io.Copy(io.MultiWriter(plain, &start), io.LimitReader(packed, int64(len(fileMagic))))
	if err == nil && start.String() == fileMagic {
		var rest int64
		rest, err = io.Copy(plain, packed)
		size += rest
	}
	if err != nil {
		_ = plain.Close()
		return nil, 0, fmt.Errorf("unpack %s: %w", path, err)
	}
	return plain, size, nil
}
