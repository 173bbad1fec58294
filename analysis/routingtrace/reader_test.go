package routingtrace

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/moeprobe/moeprobe/analysis/event"
	"github.com/moeprobe/moeprobe/analysis/synth"
)

const (
	sampleHeader = `{"model":"Tiny","layers":2,"experts":8,"top_k":2,"expert_bytes":[1000,2000]}` + "\n"
	sample       = sampleHeader +
		`{"seq":0,"pos":0,"phase":"prefill","experts":[[1,2],[]]}` + "\n" +
		`{"seq":3,"pos":17,"phase":"decode","experts":[[5,1],[7,0]]}` + "\n"
)

type trace struct {
	Header Header
	Tokens []Token
	CutOff bool
}

var sampleTrace = trace{
	Header: Header{Model: "Tiny", Layers: 2, Experts: 8, TopK: 2, ExpertBytes: []int64{1000, 2000}},
	Tokens: []Token{
		{Phase: event.PhasePrefill, Experts: [][]int32{{1, 2}, {}}},
		{Seq: 3, Pos: 17, Phase: event.PhaseDecode, Experts: [][]int32{{5, 1}, {7, 0}}},
	},
}

func write(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "trace.jsonl")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func read(path string) (trace, error) {
	r, err := Open(path)
	if err != nil {
		return trace{}, err
	}
	got := trace{Header: r.Header()}
	for r.Scan() {
		token := *r.Token()
		token.Experts = nil
		for _, ids := range r.Token().Experts {
			token.Experts = append(token.Experts, slices.Clone(ids))
		}
		got.Tokens = append(got.Tokens, token)
	}
	got.CutOff = r.CutOff()
	return got, errors.Join(r.Err(), r.Close())
}

func wantTrace(t *testing.T, content string, want trace) {
	t.Helper()
	got, err := read(write(t, content))
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" || err != nil {
		t.Errorf("%q: %v\n%s", content, err, diff)
	}
}

func TestSpellingsReadAlike(t *testing.T) {
	for _, replacements := range [][]string{
		{},
		{"\n", "\r\n\r\n"},
		{`{"model"`, "\ufeff# a title\n// a note\n{\"model\""},
		{",", " , ", ":", ": ", "[", "[ ", "]", "\t]"},
		{"top_k", "TOP_K", "experts", "Experts", "decode", "DECODE", "pos", "Pos"},
		{`"experts"`, `"extra":{"experts":["]\"",[9]]},"experts"`},
		{"[5,1]", `[5.0,"1"]`, "1000", "1e3", "17", `"17"`},
		{`"seq":0,`, ""},
		{"[7,0]]}\n", "[7,0]]}"},
	} {
		wantTrace(t, strings.NewReplacer(replacements...).Replace(sample), sampleTrace)
	}
}

func TestExpertBytesMayBeOneNumberOrAbsent(t *testing.T) {
	const start = `{"layers":2,"experts":8,"top_k":2`
	wantTrace(t, start+`}`, trace{Header: Header{Layers: 2, Experts: 8, TopK: 2}})
	wantTrace(t, start+`,"expert_bytes":null}`, trace{Header: Header{Layers: 2, Experts: 8, TopK: 2}})
	wantTrace(t, start+`,"expert_bytes":5}`, trace{Header: Header{Layers: 2, Experts: 8, TopK: 2, ExpertBytes: []int64{5, 5}}})
}

func TestCutLastLineLeavesTheWholeOnes(t *testing.T) {
	want := trace{Header: sampleTrace.Header, Tokens: sampleTrace.Tokens[:1], CutOff: true}
	for size := strings.Index(sample, `{"seq":3`) + 1; size < len(sample)-1; size++ {
		wantTrace(t, sample[:size], want)
	}
	wantTrace(t, sample[:len(sample)-5]+"\n\n", want) // as an editor saves it
}

func TestCutStreamIsCutOffEvenAtTheEndOfALine(t *testing.T) {
	var stream bytes.Buffer
	w := gzip.NewWriter(&stream)
	_, err := w.Write([]byte(sample))
	if err := errors.Join(err, w.Flush()); err != nil {
		t.Fatal(err)
	}
	want := sampleTrace
	want.CutOff = true
	wantTrace(t, stream.String(), want)
}

func TestRefusalsNameFileAndLine(t *testing.T) {
	edit := func(from, to string) string { return strings.Replace(sample, from, to, 1) }
	for want, content := range map[string]string{
		"the file is empty":         "\n\n",
		"cut off before the header": "\x1f\x8b\x08",
		"line 1: cut off in the he": sample[:20],
		"line 1: no header":         edit(sampleHeader, ""),
		`line 1: not a routing trace: expected a JSON object, found "GGUF\x03"`: "GGUF\x03\x00",
		"line 1: not a routing trace: expected a header":                        `{"traceEvents":[]}`,
		"line 1: not a routing trace, which has a whole JSON object":            "{\n\"traceEvents\": []\n}",
		"line 1 is longer than the limit":                                       strings.Repeat("x", maxLineBytes+1),

		`line 1: "layers" 1000000000 is out of range (1 to 4096)`: edit(`"layers":2`, `"layers":1000000000`),
		`line 1: "experts" 512 is out of range (1 to 256)`:        edit(`2,"experts":8`, `4096,"experts":512`),
		`line 1: "top_k" 9 is out of range (1 to 8)`:              edit(`"top_k":2`, `"top_k":9`),
		`line 1: "top_k" is missing`:                              edit(`"top_k":2,`, ""),
		`line 1: "model" is "7", not a string`:                    edit(`"Tiny"`, "7"),
		`line 1: "expert_bytes" lists 1 sizes for 2 layers`:       edit("1000,", ""),
		`line 1: "expert_bytes" 0 is out of range`:                edit("1000", "0"),
		"line 2: invalid JSON: unexpected EOF":                    edit("[]]}", "["),
		"line 3: invalid JSON: invalid character":                 edit("[7,0]", "[7,,0]"),
		"line 3: layer 1: expert id 8 is out of range (0 to 7)":   edit("[7,0]", "[8,0]"),
		"line 3: layer 1: expert id -1 is out of range":           edit("[7,0]", "[-1]"),
		"line 3: layer 1: expert id 1.84467440737096e+19 is out":  edit("[7,0]", "[18446744073709551617]"),
		`line 3: layer 1: expert id is "1.5", not a whole number`: edit("[7,0]", "[1.5]"),
		"line 3: layer 1: expert id is missing":                   edit("[7,0]", "[7,null]"),
		"line 3: layer 1: expert id 7 appears twice":              edit("[7,0]", "[7,7]"),
		"line 3: layer 1: more expert ids than the header's":      edit("[7,0]", "[7,0,1]"),
		"line 3: layer 1: expected a list of expert ids":          edit("[7,0]", "7"),
		"line 3: the token has 1 layers, but the header says 2":   edit(",[7,0]", ""),
		"line 3: the token has 3 layers, but the header says 2":   edit("[7,0]", "[7,0],[]"),
		`line 3: "pos" is missing`:                                edit(`"pos":17,`, ""),
		`line 3: "phase" is missing`:                              edit(`"phase":"decode",`, ""),
		`line 3: "phase" is "warmup"`:                             edit("decode", "warmup"),
		`line 5: expected "experts"`:                              sample + "\n{}",
		"line 4: a second header":                                 sample + sample,
	} {
		path := write(t, content)
		if _, err := read(path); err == nil || !strings.HasPrefix(err.Error(), "trace "+path+": "+want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if _, err := Open(filepath.Join(t.TempDir(), "absent")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func FuzzReader(f *testing.F) {
	for _, seed := range []string{sample, sample[:150], sampleHeader + `{"pos":"1","phase":"DECODE","experts":[[1e0,"]\\"],[{}]]}`, "\xff\xfe{\x00", "\x1f\x8b", "\x28\xb5\x2f\xfd"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		got, err := read(write(t, content))
		if err != nil && strings.ContainsAny(err.Error(), "\n\r\x1b") {
			t.Fatalf("not one plain line: %q", err)
		}
		for _, token := range got.Tokens {
			for _, ids := range token.Experts {
				distinct := slices.Compact(slices.Sorted(slices.Values(ids)))
				outside := slices.ContainsFunc(ids, func(id int32) bool { return id < 0 || int(id) >= got.Header.Experts })
				if len(token.Experts) != got.Header.Layers || len(ids) > got.Header.TopK || len(distinct) != len(ids) || outside {
					t.Fatalf("%+v does not fit %+v", token, got.Header)
				}
			}
		}
	})
}

func BenchmarkScan(b *testing.B) {
	var content strings.Builder
	if err := synth.WriteTrace(&content, synth.Shape{Layers: 48, Experts: 128, TopK: 8, Hidden: 64, FFN: 32}, 0, 2000); err != nil {
		b.Fatal(err)
	}
	path := write(b, content.String())
	b.SetBytes(int64(content.Len()))
	for b.Loop() {
		r, err := Open(path)
		if err != nil {
			b.Fatal(err)
		}
		tokens := 0
		for r.Scan() {
			tokens++
		}
		if err := errors.Join(r.Err(), r.Close()); err != nil || tokens != 2000 {
			b.Fatalf("%d tokens: %v", tokens, err)
		}
	}
}
