package llama

import (
	"fmt"
	"strings"
	"testing"

	"github.com/moeprobe/moeprobe/analysis/event"
	"github.com/moeprobe/moeprobe/internal/testenv"
)

func TestLogFindsTimingsHoweverTheyArrive(t *testing.T) {
	const text = `warning: failed to find a GPU
llama_perf_context_print:        load time =      12.78 ms
0.01.234.567 I common_perf_print: prompt eval time =      11.81 ms /    17 tokens (    0.69 ms per token,  1439.46 tokens per second)
common_perf_print:        eval time =       1,97 ms /     2 runs   (    0.98 ms per token,  1017.29 tokens per second)
common_perf_print:        eval time =       0.00 ms /     1 runs   (    0.00 ms per token,      inf tokens per second)
       eval time =     100.00 ms /    11 tokens (    9.09 ms per token,   110.00 tokens per second)
       eval time =       0.01 ms /     1 tokens
error: out of luck
error: and so on
`
	for _, piece := range []int{1, 7, len(text)} {
		var events testenv.Events
		log := Log{Sink: &events}
		for rest := strings.Repeat("x", 5000) + "\n" + text; rest != ""; rest = rest[min(piece, len(rest)):] {
			_, _ = log.Write([]byte(rest[:min(piece, len(rest))]))
		}
		got := log.FirstError
		for _, timing := range testenv.Only[*event.Timing](events) {
			got += fmt.Sprintf("; %d %d %v", timing.Phase, timing.Tokens, timing.Duration)
		}
		if want := "error: out of luck; 1 17 11.81ms; 2 2 1.97ms; 2 10 100ms"; got != want {
			t.Errorf("in pieces of %d: got %q, want %q", piece, got, want)
		}
	}
}

func invocation(line string) Invocation {
	argv, env := strings.Fields(line), map[string]string{}
	for ; strings.HasPrefix(argv[0], "LLAMA_"); argv = argv[1:] {
		name, value, _ := strings.Cut(argv[0], "=")
		env[name] = value
	}
	return Invocation{Argv: argv, Getenv: func(name string) string { return env[name] }}
}

func TestSpoilers(t *testing.T) {
	for line, want := range map[string]string{
		"llama-server -m x.gguf":                                   "repack warmup",
		"llama-server -nr --no-warmup":                             "",
		"llama-server --no-repack --repack --no-warmup --no-mmap":  "repack no_mmap",
		"llama-cli -nr --no-warmup --mlock":                        "mlock",
		"llama-cli -nr --no-warmup -lm mmap+mlock":                 "mlock",
		"llama-cli -nr --no-warmup --load-mode=dio":                "no_mmap",
		"LLAMA_ARG_NO_MMAP=1 llama-cli -nr --no-warmup":            "no_mmap",
		"LLAMA_ARG_MMAP=0 llama-cli -nr --no-warmup --mmap":        "",
		"LLAMA_ARG_REPACK=off LLAMA_ARG_MLOCK=1 /opt/llama-server": "warmup mlock",
		"python engine.py llama-3.gguf":                            "",
	} {
		var codes []string
		for _, notice := range invocation(line).Spoilers(nil) {
			codes = append(codes, notice.Code)
		}
		if got := strings.Join(codes, " "); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestModelOfACommand(t *testing.T) {
	for line, want := range map[string]string{
		"numactl -m 0 llama-server --model a.gguf":      "a.gguf",
		"numactl -m 0 llama-server":                     "",
		"LLAMA_ARG_MODEL=b.gguf llama-server":           "b.gguf",
		"LLAMA_ARG_MODEL=b.gguf llama-server -m a.gguf": "a.gguf",
		"./engine --model=c.gguf":                       "c.gguf",
	} {
		if got := invocation(line).Model(); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
