// Package harness runs engines. Its subpackages are the jobs; this one holds
// what a program must do before it calls any of them.
package harness

import (
	"github.com/moeprobe/moeprobe/harness/internal/invoker"
	"github.com/moeprobe/moeprobe/harness/internal/launcher"
)

// RunIfHelper must be called first in main. The jobs start copies of their own
// program as helpers, and in such a copy it does not return.
func RunIfHelper() {
	launcher.RunIfHelper()
	invoker.RunIfHelper()
}
