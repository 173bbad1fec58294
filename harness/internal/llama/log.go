package llama

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/moeprobe/moeprobe/analysis/event"
)

// maxLine is more than any line of interest; the rest of a longer one is ignored.
const maxLine = 1024

var (
	// The decimal mark follows the locale in some builds.
	timingPattern = regexp.MustCompile(`(prompt )?eval time = *(\d+[.,]\d+) ms / *(\d+) (tokens|runs)`)
	errorPattern  = regexp.MustCompile(`(?i)\berror\b|\bfailed\b|assert|too long|not found`)
)

// Log is a writer that finds timings and the first error in llama.cpp's log.
type Log struct {
	Sink event.Sink
	// Totals has the sum of the timings by phase.
	Totals     [event.PhaseDecode + 1]event.Timing
	FirstError string
	line       []byte
}

func (l *Log) Write(text []byte) (int, error) {
	for part := range bytes.Lines(text) {
		l.line = append(l.line, part[:min(len(part), maxLine-len(l.line))]...)
		if part[len(part)-1] == '\n' {
			l.read(strings.TrimSpace(string(l.line)))
			l.line = l.line[:0]
		}
	}
	return len(text), nil
}

func (l *Log) read(line string) {
	if l.FirstError == "" && errorPattern.MatchString(line) && !strings.Contains(strings.ToLower(line), "warning") {
		l.FirstError = line
	}
	match := timingPattern.FindStringSubmatch(line)
	if match == nil {
		return
	}
	duration, durationErr := time.ParseDuration(strings.Replace(match[2], ",", ".", 1) + "ms")
	tokens, tokensErr := strconv.ParseInt(match[3], 10, 32)
	timing := event.Timing{Header: event.Header{Time: event.Now()}, Phase: event.PhasePrefill, Tokens: int32(tokens), Duration: duration}
	if match[1] == "" {
		timing.Phase = event.PhaseDecode
		if match[4] == "tokens" {
			timing.Tokens-- // the server counts the token that prefill gave
		}
	}
	// A phase that never ran is logged as one token in no time.
	if durationErr != nil || tokensErr != nil || timing.Duration == 0 || timing.Tokens <= 0 {
		return
	}
	l.Totals[timing.Phase].Tokens += timing.Tokens
	l.Totals[timing.Phase].Duration += timing.Duration
	l.Sink.Add(&timing)
}
