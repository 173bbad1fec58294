package gguf

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/moeprobe/moeprobe/analysis/event"
	"github.com/moeprobe/moeprobe/analysis/internal/ggufformat"
	"github.com/moeprobe/moeprobe/internal/testenv"
)

func TestOpenMapsEveryTensor(t *testing.T) {
	f := smallModel().with("general.name", "Small").with("test.expert_used_count", []int32{1, 3, 2})
	path, data := f.write(t), int64(len(f.header()))
	want := &event.Model{
		Name: "Small", Architecture: "test", TopK: 3,
		Files: []event.ModelFile{{Path: path, Size: data + 768 + 3*4608}},
		Tensors: []event.Tensor{
			{Name: "token_embd.weight", Type: "F32", Offset: data, Size: 768, Block: -1, Role: event.RoleDense},
			{Name: "blk.0.ffn_gate_exps.weight", Type: "Q4_0", Offset: data + 768, Size: 4608, Role: event.RoleExpert, Slices: 4},
			{Name: "blk.0.ffn_up_exps.weight", Type: "Q4_0", Offset: data + 5376, Size: 4608, Role: event.RoleExpert, Slices: 4},
			{Name: "blk.0.ffn_down_exps.weight", Type: "Q4_0", Offset: data + 9984, Size: 4608, Role: event.RoleExpert, Slices: 4},
		},
	}
	if diff := cmp.Diff(want, mustOpen(t, path)); diff != "" {
		t.Error(diff)
	}
}

func TestRoles(t *testing.T) {
	cases := []struct {
		ggufformat.Tensor
		want string // block, role, slices and first
	}{
		{record("blk.0.ffn_gate.weight", q4, 32, 32), "0 dense 0 0"},
		{record("blk.1.ffn_gate_up_exps.weight", q4, 32, 64, 6), "1 expert 6 0"},
		{record("blk.1.ffn_down_exps.weight", q4, 32, 32, 6), "1 expert 6 0"},
		{record("blk.1.ffn_down_exps.bias", f32, 5, 6), "1 expert 6 0"},
		{record("blk.1.ffn_down_exps.scale", f32, 6), "1 dense 0 0"},
		{record("blk.1.ffn_down_exps.input_scale", f32, 6), "1 dense 0 0"},
		{record("blk.1.ffn_up_chexps.weight", q4, 32, 32, 3), "1 group 3 0"},
		{record("blk.1.attn_v_exps.weight", q4, 32, 32, 5), "1 other_router 5 0"},
		{record("blk.1.ffn_up_shexp.weight", q4, 32, 32), "1 dense 0 0"},
		{record("blk.1.ffn_gate_inp.weight", f32, 32, 6), "1 dense 0 0"},
		{record("blk.1.ffn_gate_inp_shexp.weight", f32, 32), "1 dense 0 0"},
		{record("blk.1.exp_probs_b.bias", f32, 6), "1 dense 0 0"},
		{record("blk.1.ffn_norm_exps.weight", f32, 32), "1 dense 0 0"},
		{record("blk.1.attn_k_b.weight", q4, 32, 32, 4), "1 dense 0 0"},
		{record("blk.12.ffn_up.0.weight", q4, 32, 32), "12 expert 1 0"},
		{record("blk.12.ffn_up.1.weight", q4, 32, 32), "12 expert 1 1"},
		{record("v.blk.3.ffn_up_exps.weight", q4, 32, 32, 2), "-1 dense 0 0"},
	}
	var tensors []ggufformat.Tensor
	for _, c := range cases {
		tensors = append(tensors, c.Tensor)
	}
	model := mustOpen(t, packed(tensors...).write(t))
	for i, c := range cases {
		if got := model.Tensors[i]; fmt.Sprintf("%d %s %d %d", got.Block, got.Role, got.Slices, got.First) != c.want {
			t.Errorf("got %+v, want %s", got, c.want)
		}
	}
	if diff := cmp.Diff([]event.Layer{{Block: 1, Experts: 6}, {Block: 12, Experts: 2}}, model.Layers()); diff != "" {
		t.Error(diff)
	}
}

func TestHugeModelOpens(t *testing.T) {
	var tensors []ggufformat.Tensor
	for block := range 61 {
		for _, name := range []string{"gate", "up", "down"} {
			tensors = append(tensors, record(fmt.Sprintf("blk.%d.ffn_%s_exps.weight", block, name), q4, 7168, 2048, 384))
		}
	}
	model := mustOpen(t, packed(tensors...).write(t))
	if last := model.Tensors[len(tensors)-1]; model.Size() < 580e9 || last.Offset+last.Size != model.Size() {
		t.Errorf("%d bytes, ending with %+v", model.Size(), last)
	}
}

func TestRefusals(t *testing.T) {
	experts := record("blk.0.ffn_up_exps.weight", q4, 32, 32, 4)
	edited := func(edit func(*fixture)) *fixture {
		f := smallModel()
		edit(f)
		return f
	}
	var manyLayers []ggufformat.Tensor
	for block := range 65 {
		manyLayers = append(manyLayers, record(fmt.Sprintf("blk.%d.ffn_up_exps.weight", block), f32, 1, 1, maxExperts))
	}
	whole := smallModel().size()
	cutOff := fmt.Sprintf("cut off in the tensor data: it needs %d bytes, but has ", whole)
	for cause, f := range map[string]*fixture{
		cutOff + fmt.Sprint(whole-1):               edited(func(f *fixture) { f.dataSize-- }),
		cutOff + fmt.Sprint(whole-12000):           edited(func(f *fixture) { f.dataSize -= 12000 }),
		`dense model of architecture "test"`:       packed(record("blk.0.ffn_up.weight", q4, 32, 32)),
		`its type is "adapter"`:                    packed(record("blk.0.ffn_up_exps.weight.lora_a", f32, 8, 8, 4)).with("general.type", "adapter"),
		"has no tensors":                           packed(),
		`"blk.0.ffn_up_exps.weight" overlap`:       edited(func(f *fixture) { f.tensors[2].Offset -= 256 }),
		`"token_embd.weight" and`:                  edited(func(f *fixture) { f.tensors[0].Shape[1] *= 2 }),
		"rows of 33 elements, which type Q4_0":     edited(func(f *fixture) { f.tensors[3].Shape[0]++ }),
		`tensor "a\nb" appears twice`:              packed(record("a\nb", f32, 1), record("a\nb", f32, 1)),
		"has 3 experts, but another in its layer":  packed(experts, record("blk.0.ffn_up_exps.bias", f32, 32, 3)),
		"has 3 groups, which do not divide":        packed(experts, record("blk.0.ffn_up_chexps.weight", f32, 32, 32, 3)),
		"where 3 dimensions are expected":          packed(record(experts.Name, q4, 32, 32, 4, 2)),
		"has 16385 experts, over the limit":        packed(record(experts.Name, f32, 1, 1, maxExperts+1)),
		"experts in all, over the limit":           packed(manyLayers...),
		"beyond the limit of 4096 blocks":          packed(record("blk.99999999999999999999.attn_q.weight", f32, 1)),
		"beyond the limit of 16384 experts":        packed(record("blk.0.ffn_up.16384.weight", f32, 1)),
		"is 5, but the layers have only 4 experts": smallModel().with("test.expert_used_count", uint32(5)),
	} {
		path := f.write(t)
		wantRefusal(t, path, path, cause)
	}
}

func TestRefusesWhatIsNoModelFile(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "empty"), nil, 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "text"), []byte("hello\nworld\n"), 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "cut"), smallModel().header()[:100], 0o600))
	check(t, unix.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	for name, cause := range map[string]string{
		"": "is a directory", "absent": "no such file", "empty": "is empty",
		"text": "not a GGUF file", "cut": "cut off in the header", "pipe": "not a regular file",
	} {
		path := filepath.Join(dir, name)
		wantRefusal(t, path, path, cause)
	}
	if _, err := Open(filepath.Join(dir, "absent")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%v is not fs.ErrNotExist", err)
	}
}

func TestParentOfALinkedFolderIsTheRealOne(t *testing.T) {
	path := smallModel().write(t)
	target, link := filepath.Join(filepath.Dir(path), "build"), filepath.Join(t.TempDir(), "link")
	check(t, os.Mkdir(target, 0o700))
	check(t, os.Symlink(target, link))
	t.Chdir(link)
	if got := mustOpen(t, "../model.gguf").Files[0].Path; !filepath.IsAbs(got) || mustOpen(t, got).Name != "model" {
		t.Errorf("got %s, want %s", got, path)
	}
}

// The corpus lists the expert tensors of a real 80B model: their sizes must
// follow from shape and type, and their offsets come back unchanged.
func TestQwen3NextLayout(t *testing.T) {
	table, err := os.ReadFile(testenv.Corpus(t, "routing/qwen3-next-80b-a3b.expert-tensors.csv"))
	check(t, err)
	rows, err := csv.NewReader(strings.NewReader(string(table))).ReadAll()
	check(t, err)
	number := func(field string) int64 {
		n, err := strconv.ParseInt(field, 10, 64)
		check(t, err)
		return n
	}
	typeBySlice := map[int64]ggufformat.Type{401408: 18, 450560: 21, 557056: 23}

	f := packed()
	var want []event.Tensor
	for i, row := range rows[1:] {
		typ := typeBySlice[number(row[4])]
		tensor := record(row[0], typ, 2048, 512, number(row[3]))
		if strings.Contains(row[0], "down") {
			tensor.Shape[0], tensor.Shape[1] = 512, 2048
		}
		f.tensors = append(f.tensors, tensor)
		want = append(want, event.Tensor{
			Name: row[0], Type: typ.String(), Offset: number(row[1]), Size: number(row[2]),
			Block: i / 3, Role: event.RoleExpert, Slices: 512,
		})
	}
	data := int64(len(f.header()))
	for i, tensor := range want {
		f.tensors[i].Offset = tensor.Offset - data
		f.dataSize = tensor.Offset + tensor.Size - data
	}
	slices.Reverse(f.tensors) // the map is in file order, whatever the records' order
	if diff := cmp.Diff(want, mustOpen(t, f.write(t)).Tensors); diff != "" || len(want) != 144 {
		t.Errorf("%d tensors\n%s", len(want), diff)
	}
}
