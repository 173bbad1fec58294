package memlimit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const procsFile = "cgroup.procs"

// write sets a control file. Unlike os.WriteFile it never tries to create one,
// which would turn "does not exist" into "permission denied".
func write(dir, name, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

func readWords(dir, name string) ([]string, error) {
	data, err := os.ReadFile(filepath.Join(dir, name))
	return strings.Fields(string(data)), err
}

func readInt(dir, name string) (int64, error) {
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(string(data)), 10, 64)
}

// readCounter reads from a file whose lines are a key and a number.
func readCounter(dir, name, key string) (int64, error) {
	words, err := readWords(dir, name)
	if err != nil {
		return 0, err
	}
	for i := 0; i+1 < len(words); i += 2 {
		if words[i] == key {
			return strconv.ParseInt(words[i+1], 10, 64)
		}
	}
	return 0, fmt.Errorf("%s has no %s", filepath.Join(dir, name), key)
}

// members lists the processes of one cgroup that our pid namespace can name.
func members(dir string) []int {
	words, _ := readWords(dir, procsFile) // A cgroup that is gone has none.
	var pids []int
	for _, word := range words {
		if pid, err := strconv.Atoi(word); err == nil && pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}
