package synth

import (
	"math"
	"math/bits"
	"math/rand/v2"
)

// A model of purely random weights soon repeats a few tokens, and then uses a
// few experts. So three of its tensors are given a structure:
//
//   - Each token has one of 64 places on a ring, and its embedding holds the
//     code of that place. The codes are orthogonal.
//   - The output head favours the words of the next place, so that any 64
//     generated tokens visit every place, however they are sampled.
//   - Each expert has a home on the ring, where its router favours it.
//
// Noise, the context and the other weights decide which of a place's words
// comes next, and which experts fill the rest of the top k.
const (
	ringPlaces = 64

	// The logits that a match of places adds, and the deviations of the noise
	// beside them. The first pair leaves other tokens no real chance; the second
	// is small, so that all chosen experts have a say in the result.
	wordLogit, wordNoise = 48, 1
	homeLogit, homeNoise = 3, 0.2
)

type ring struct {
	hidden  int
	experts int
	flips   []uint64 // a sign for each dimension, so that codes depend on the seed
}

func newRing(s Shape) ring {
	r := ring{hidden: s.Hidden, experts: s.Experts, flips: make([]uint64, s.Hidden/ringPlaces)}
	random := s.random(streamRing)
	for i := range r.flips {
		r.flips[i] = random.Uint64()
	}
	return r
}

// code returns 1 or -1: a Walsh function, repeated over the embedding.
func (r ring) code(place, dimension int) float64 {
	column := dimension % ringPlaces
	flip := int(r.flips[dimension/ringPlaces] >> column & 1)
	return float64(1 - 2*((bits.OnesCount(uint(place&column))+flip)%2))
}

// appendRow appends weight times the code of a place, plus noise.
func (r ring) appendRow(dst []byte, random *rand.PCG, place int, weight, noise float64) []byte {
	for dimension := range r.hidden {
		dst = appendFloat32(dst, float64(weight*r.code(place, dimension))+float64(noise*uniform(random)))
	}
	return dst
}

// appendDetector appends a row whose product with a normalised state is noise,
// plus up to logit if the state is at the place.
func (r ring) appendDetector(dst []byte, random *rand.PCG, place int, logit, noise float64) []byte {
	hidden := float64(r.hidden)
	return r.appendRow(dst, random, place, logit/hidden, noise/math.Sqrt(hidden))
}

func (r ring) embeddingRows(random *rand.PCG) rowMaker {
	return func(dst []byte, token int) []byte {
		return r.appendRow(dst, random, token%ringPlaces, 1, 1)
	}
}

func (r ring) outputRows(random *rand.PCG) rowMaker {
	return func(dst []byte, token int) []byte {
		logit := float64(wordLogit)
		if token < firstWord {
			logit = 0
		}
		return r.appendDetector(dst, random, (token+ringPlaces-1)%ringPlaces, logit, wordNoise)
	}
}

func (r ring) routerRows(random *rand.PCG) rowMaker {
	// Shuffled, so that neighbours in the file are not neighbours in time.
	order := rand.New(random).Perm(r.experts)
	return func(dst []byte, expert int) []byte {
		return r.appendDetector(dst, random, order[expert]*ringPlaces/r.experts, homeLogit, homeNoise)
	}
}
