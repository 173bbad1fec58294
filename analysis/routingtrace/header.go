package routingtrace

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// Header is the first line of a trace.
type Header struct {
	Model       string // empty if the trace does not say
	Layers      int    // those with routed experts
	Experts     int    // in each layer
	TopK        int
	ExpertBytes []int64 // the size of one expert in each layer; nil if the trace does not say
}

type headerFields struct {
	Model       json.RawMessage `json:"model"`
	Layers      json.RawMessage `json:"layers"`
	Experts     json.RawMessage `json:"experts"`
	TopK        json.RawMessage `json:"top_k"`
	ExpertBytes json.RawMessage `json:"expert_bytes"`
}

func parseHeader(line []byte) (Header, error) {
	var fields headerFields
	if err := decodeLine(line, &fields); err != nil {
		return Header{}, fmt.Errorf("not a routing trace: %w", err)
	}
	const needed = `"layers", "experts" and "top_k"`
	if absent(fields.Layers) && absent(fields.TopK) {
		if isList(fields.Experts) {
			return Header{}, errors.New("no header: a line with " + needed + " must come before the first token")
		}
		return Header{}, errors.New("not a routing trace: expected a header with " + needed)
	}
	return fields.header()
}

func (f headerFields) header() (Header, error) {
	layers, err := integer(`"layers"`, f.Layers, 1, maxLayers)
	if err != nil {
		return Header{}, err
	}
	experts, err := integer(`"experts"`, f.Experts, 1, min(maxExperts, maxTotalExperts/layers))
	if err != nil {
		return Header{}, err
	}
	topK, err := integer(`"top_k"`, f.TopK, 1, experts)
	if err != nil {
		return Header{}, err
	}
	h := Header{Layers: int(layers), Experts: int(experts), TopK: int(topK)}
	if !absent(f.Model) && json.Unmarshal(f.Model, &h.Model) != nil {
		return Header{}, fmt.Errorf(`"model" is %s, not a string`, excerpt(f.Model))
	}
	if !absent(f.ExpertBytes) {
		h.ExpertBytes, err = parseExpertBytes(f.ExpertBytes, h.Layers)
	}
	return h, err
}

func parseExpertBytes(raw []byte, layers int) ([]int64, error) {
	values := slices.Values(slices.Repeat([][]byte{raw}, layers))
	if isList(raw) {
		values = elements(raw)
	}
	var sizes []int64
	for value := range values {
		size, err := integer(`"expert_bytes"`, value, 1, maxExpertBytes)
		if err != nil {
			return nil, err
		}
		sizes = append(sizes, size)
	}
	if len(sizes) != layers {
		return nil, fmt.Errorf(`"expert_bytes" lists %d sizes for %d layers`, len(sizes), layers)
	}
	return sizes, nil
}
