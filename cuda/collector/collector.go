// Package collector holds the sources of the library that records GPU activity
// inside a CUDA program. They need a C compiler and nothing of CUDA.
package collector

import (
	"embed"
	"io/fs"
)

//go:embed csrc
var embedded embed.FS

// Sources returns the C files and their headers.
func Sources() fs.FS {
	sources, _ := fs.Sub(embedded, "csrc") // fails only for an invalid name
	return sources
}
