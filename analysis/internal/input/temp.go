package input

import (
	"fmt"
	"os"
)

// Unnamed returns a temporary file that is gone once it is closed, however the program ends.
func Unnamed() (*os.File, error) {
	file, err := os.CreateTemp("", "moeprobe-")
	if err != nil {
		return nil, fmt.Errorf("make a temporary file: %w (set TMPDIR to a folder with room)", err)
	}
	_ = os.Remove(file.Name())
	return file, nil
}
