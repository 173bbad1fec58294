package offload

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
)

func TestRedact(t *testing.T) {
	for command, want := range map[string]string{
		"llama-cli|-m|a.gguf|-p|--hello|-n|5":          "llama-cli|-m|a.gguf|-p|*|-n|5",
		"llama-server|--api-key=k|--hf-token|t":        "llama-server|--api-key=*|--hf-token|*",
		"llama-cli|--no-display-prompt|--top-k|4":      "llama-cli|--no-display-prompt|--top-k|4",
		"env|HF_TOKEN=t|engine|--db-password|p":        "env|HF_TOKEN=*|engine|--db-password|*",
		"sh|-c|engine --api-key k":                     "sh|-c|*",
		"engine|--url|https://u:p@host/|--ask|why not": "engine|--url|*|--ask|*",
		"llama-cli|-ot|exps=CPU|--max-tokens|5":        "llama-cli|-ot|exps=CPU|--max-tokens|5",
	} {
		safe, _ := redact(strings.Split(command, "|"))
		if got := strings.ReplaceAll(strings.Join(safe, "|"), redacted, "*"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestParseLimit(t *testing.T) {
	for text, want := range map[string]int64{"2G": 2 << 30, "50%": 500e6, " 12.5 % ": 125e6, "MAX": 0, "150%": 1500e6} {
		if limit, err := ParseLimit(text); err != nil || limit.resolve(1e9) != want {
			t.Errorf("%q: got %d, %v; want %d", text, limit.resolve(1e9), err, want)
		}
	}
	for _, text := range []string{"", "0", "2048", "0%", "-5%", "NaN%", "inf%", "lots"} {
		if _, err := ParseLimit(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestTheDigestLeavesOutOnlyLlamasTrailer(t *testing.T) {
	for output, want := range map[string]string{"a|b\n|\n": "ab", "a\n\n|\n\n": "a\n\n", "a|b": "ab", "": ""} {
		g := newGenerated(engineLlama, true)
		for piece := range strings.SplitSeq(output, "|") {
			_, _ = g.Write([]byte(piece))
		}
		if g.sum() != fmt.Sprintf("%x", sha256.Sum256([]byte(want))) || string(g.text) != want {
			t.Errorf("%q: kept %q, want %q", output, g.text, want)
		}
	}
}
