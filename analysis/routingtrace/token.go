package routingtrace

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"

	"github.com/moeprobe/moeprobe/analysis/event"
)

// Token is the routing of one token.
type Token struct {
	Seq   int
	Pos   int
	Phase event.Phase // prefill or decode
	// Experts has a list for each of the header's layers, of at most TopK
	// distinct ids. It is empty where the layer did not route the token.
	Experts [][]int32
}

type tokenFields struct {
	Seq     json.RawMessage `json:"seq"`
	Pos     json.RawMessage `json:"pos"`
	Phase   json.RawMessage `json:"phase"`
	Experts json.RawMessage `json:"experts"`
	Layers  json.RawMessage `json:"layers"` // only to recognise a header
}

// tokenParser keeps its memory from line to line.
type tokenParser struct {
	header   Header
	token    Token
	fields   tokenFields
	lists    uint64   // how many have been read
	lastList []uint64 // for each expert, the last list that held it
}

func newTokenParser(h Header) *tokenParser {
	return &tokenParser{header: h, token: Token{Experts: make([][]int32, h.Layers)}, lastList: make([]uint64, h.Experts)}
}

func (p *tokenParser) parse(line []byte) error {
	f := &p.fields
	*f = tokenFields{f.Seq[:0], f.Pos[:0], f.Phase[:0], f.Experts[:0], f.Layers[:0]}
	if err := decodeLine(line, f); err != nil {
		return err
	}
	switch {
	case isList(f.Experts):
	case !absent(f.Layers):
		return errors.New("a second header (keep each trace in a file of its own)")
	default:
		return errors.New(`expected "experts", with a list of ids for each layer`)
	}
	if absent(f.Seq) {
		f.Seq = append(f.Seq[:0], '0')
	}
	seq, err := integer(`"seq"`, f.Seq, 0, math.MaxInt32)
	if err != nil {
		return err
	}
	pos, err := integer(`"pos"`, f.Pos, 0, math.MaxInt32)
	if err != nil {
		return err
	}
	p.token.Seq, p.token.Pos = int(seq), int(pos)
	if p.token.Phase, err = parsePhase(f.Phase); err != nil {
		return err
	}
	return p.parseLayers(f.Experts)
}

func parsePhase(raw []byte) (event.Phase, error) {
	switch name := bytes.Trim(raw, `" `); {
	case bytes.EqualFold(name, []byte("prefill")):
		return event.PhasePrefill, nil
	case bytes.EqualFold(name, []byte("decode")):
		return event.PhaseDecode, nil
	case absent(raw):
		return 0, errors.New(`"phase" is missing`)
	default:
		return 0, fmt.Errorf(`"phase" is %s, not "prefill" or "decode"`, excerpt(name))
	}
}

func (p *tokenParser) parseLayers(raw []byte) error {
	layer := 0
	for list := range elements(raw) {
		if layer < p.header.Layers {
			var err error
			if p.token.Experts[layer], err = p.appendIDs(p.token.Experts[layer][:0], list); err != nil {
				return fmt.Errorf("layer %d: %w", layer, err)
			}
		}
		layer++
	}
	if layer != p.header.Layers {
		return fmt.Errorf("the token has %d layers, but the header says %d", layer, p.header.Layers)
	}
	return nil
}

func (p *tokenParser) appendIDs(ids []int32, list []byte) ([]int32, error) {
	if !isList(list) {
		return nil, fmt.Errorf("expected a list of expert ids, found %s", excerpt(list))
	}
	p.lists++
	for raw := range elements(list) {
		id, err := integer("expert id", raw, 0, int64(p.header.Experts-1))
		switch {
		case err != nil:
			return nil, err
		case p.lastList[id] == p.lists:
			return nil, fmt.Errorf("expert id %d appears twice", id)
		case len(ids) == p.header.TopK:
			return nil, fmt.Errorf("more expert ids than the header's top_k of %d", p.header.TopK)
		}
		p.lastList[id] = p.lists
		ids = append(ids, int32(id))
	}
	return ids, nil
}
