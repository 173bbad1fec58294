package synth

import (
	"fmt"

	"github.com/moeprobe/moeprobe/analysis/internal/ggufformat"
)

// The vocabulary is three special tokens, the 256 bytes, the space, and then
// made-up words. A prompt takes a token for each byte; only words are generated.
const (
	firstWord      = 3 + 256 + 1
	vocabularySize = firstWord + ringPlaces*len(endings)

	space      = "\u2581" // as SentencePiece writes it
	consonants = "bdfghjklmnprstvz"
	vowels     = "aeio"
)

// endings tell apart the words of one place on the ring.
var endings = [...]string{"", "n", "r", "s", "la", "mi", "to", "ve"}

// The token types of llama.cpp.
const (
	tokenNormal  = 1
	tokenUnknown = 2
	tokenControl = 3
	tokenByte    = 6
)

// tokenizerKeys has no chat template on purpose: one would put llama-completion
// into conversation mode, and llama-server falls back to ChatML without it.
func tokenizerKeys() []ggufformat.Key {
	tokens := []string{"<unk>", "<s>", "</s>"}
	types := []int32{tokenUnknown, tokenControl, tokenControl}
	for b := range 256 {
		tokens, types = append(tokens, fmt.Sprintf("<0x%02X>", b)), append(types, tokenByte)
	}
	tokens, types = append(tokens, space), append(types, tokenNormal)
	for _, ending := range endings {
		for place := range ringPlaces {
			word := fmt.Sprintf("%s%c%c%s", space, consonants[place%len(consonants)], vowels[(place+place/len(consonants))%len(vowels)], ending)
			tokens, types = append(tokens, word), append(types, tokenNormal)
		}
	}
	return []ggufformat.Key{
		{Name: "tokenizer.ggml.model", Value: "llama"},
		{Name: "tokenizer.ggml.tokens", Value: tokens},
		{Name: "tokenizer.ggml.scores", Value: make([]float32, len(tokens))},
		{Name: "tokenizer.ggml.token_type", Value: types},
	}
}
