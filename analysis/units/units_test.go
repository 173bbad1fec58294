package units

import (
	"strings"
	"testing"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"1G": 1 << 30, "1GiB": 1 << 30, "1Gi": 1 << 30, "1.5g": 3 << 29, "1GB": 1e9, "2 MiB": 2 << 20,
		" 512m ": 512 << 20, ".5K": 512, "4096": 4096, "7B": 7, "1.1kb": 1100, "1T": 1 << 40,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("%q: got %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "G", "-1G", "2X", "1e9", "NaN", "1,5G", "1.2.3", "2GG", "0x10", "99999999P"} {
		if got, err := ParseSize(text); err == nil || !strings.Contains(err.Error(), `"`+text+`"`) {
			t.Errorf("%q: got %d, %v; want an error that quotes it", text, got, err)
		}
	}
}

func TestWriting(t *testing.T) {
	for _, c := range [][2]string{
		{Memory(2 << 30), "2 GiB"},
		{Memory(3 << 29), "1.5 GiB"},
		{Memory(300 << 20), "300 MiB"},
		{Memory(0), "0 B"},
		{Traffic(1234567), "1.23 MB"},
		{Number(0.012345), "0.0123"},
		{Number(12345.6), "12346"},
		{Text("a\x1b[31m\nb\u202eé"), `a\x1b[31m\nb\u202eé`},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
