package gguf

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/moeprobe/moeprobe/analysis/event"
	"github.com/moeprobe/moeprobe/analysis/synth"
	"github.com/moeprobe/moeprobe/internal/testenv"
)

func shardOf(block int) *fixture {
	return packed(record(fmt.Sprintf("blk.%d.ffn_up_exps.weight", block), q4, 32, 32, 4))
}

// writeShards writes three shards of one tensor each.
func writeShards(t *testing.T) (paths []string) {
	prefix := filepath.Join(t.TempDir(), "big")
	for i := range 3 {
		paths = append(paths, shardOf(i).asShard(uint16(i+1), 3, 3).writeTo(t, shardPath(prefix, int64(i+1), 3)))
	}
	return paths
}

// Hugging Face's cache keeps each part under its hash, and links to it by name.
func TestAnyLinkedShardOpensTheWholeModel(t *testing.T) {
	links, blobs := writeShards(t), t.TempDir()
	for i, link := range links {
		blob := filepath.Join(blobs, fmt.Sprint(i))
		check(t, os.Rename(link, blob))
		check(t, os.Symlink(blob, link))
	}
	t.Chdir(filepath.Dir(links[0]))
	for _, given := range links {
		model := mustOpen(t, filepath.Base(given))
		for i, link := range links {
			if model.Name != "big" || model.Files[i].Path != link || model.Tensors[i].File != i || model.Tensors[i].Block != i {
				t.Errorf("from %s: %+v", given, model)
			}
		}
	}
}

func TestMissingShardIsNamed(t *testing.T) {
	paths := writeShards(t)
	check(t, os.Remove(paths[1]))
	wantRefusal(t, paths[2], paths[2], "shard 2 of 3 is missing: "+paths[1])
}

func TestRenamedShardIsRefused(t *testing.T) {
	path := shardOf(0).asShard(2, 3, 3).write(t)
	wantRefusal(t, path, path, "unless its name ends in -00002-of-00003.gguf")
	path = shardOf(0).asShard(4, 3, 3).write(t)
	wantRefusal(t, path, path, "claims to be shard 4 of 3")
}

func TestWrongShardIsRefused(t *testing.T) {
	cutOff := shardOf(1).asShard(2, 3, 3)
	cutOff.dataSize--
	for _, c := range []struct {
		second  *fixture
		culprit int
		cause   string
	}{
		{shardOf(1).asShard(2, 3, 40), 1, "belongs to another model"},
		{shardOf(1).asShard(2, 4, 3), 1, "belongs to another model"},
		{smallModel(), 1, "belongs to another model"},
		{shardOf(1).asShard(3, 3, 3), 1, "is named as shard 2, but holds shard 3"},
		{shardOf(0).asShard(2, 3, 3), 1, "is also in"},
		{packed().asShard(2, 3, 3), 0, "hold 2 tensors, not the 3"},
		{cutOff, 1, "cut off in the tensor data"},
	} {
		paths := writeShards(t)
		c.second.writeTo(t, paths[1])
		wantRefusal(t, paths[0], paths[c.culprit], c.cause)
	}
}

func TestSplitAndMergedByLlamaCppHoldTheSameTensors(t *testing.T) {
	split := testenv.Llama(t, "llama-gguf-split")
	run := func(args ...string) {
		if out, err := exec.Command(split, args...).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
	}
	var file bytes.Buffer
	check(t, synth.WriteModel(&file, synth.Shape{Layers: 2, Experts: 5, TopK: 2, Hidden: 64, FFN: 96}))
	in := filepath.Join(t.TempDir(), "m")
	check(t, os.WriteFile(in+".gguf", file.Bytes(), 0o600))
	run("--split", "--split-max-tensors", "13", in+".gguf", in+"-plain") // the first cut is within a layer's experts
	run("--split", "--split-max-tensors", "20", "--no-tensor-first-split", in+".gguf", in+"-keys-apart")
	run("--merge", shardPath(in+"-plain", 1, 3), in+"-merged.gguf")

	want, wantData := withoutPlaces(t, mustOpen(t, in+".gguf"))
	for _, path := range []string{shardPath(in+"-plain", 2, 3), shardPath(in+"-keys-apart", 3, 3), in + "-merged.gguf"} {
		got, gotData := withoutPlaces(t, mustOpen(t, path))
		if diff := cmp.Diff(want, got); diff != "" || !bytes.Equal(gotData, wantData) {
			t.Errorf("%s has other bytes or another map\n%s", path, diff)
		}
	}
}

// withoutPlaces trades a map's files and offsets for the bytes that they point to.
func withoutPlaces(t *testing.T, model *event.Model) (*event.Model, []byte) {
	var files [][]byte
	for _, f := range model.Files {
		content, err := os.ReadFile(f.Path)
		check(t, err)
		files = append(files, content)
	}
	var data []byte
	for i, tensor := range model.Tensors {
		data = append(data, files[tensor.File][tensor.Offset:][:tensor.Size]...)
		model.Tensors[i].File, model.Tensors[i].Offset = 0, 0
	}
	model.Files = nil
	return model, data
}
