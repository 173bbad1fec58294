package synth

import (
	"encoding/binary"
	"math"
	"math/rand/v2"

	"github.com/moeprobe/moeprobe/analysis/internal/ggufformat"
)

// Weights come from integers and from operations that IEEE 754 defines to the
// last bit. Products are converted before they are added, which forbids the
// fused multiply-add that Go emits on some architectures.

// Each use of randomness has a stream of its own.
const (
	streamRing uint64 = iota
	streamTrace
	streamTensors // and one more for each tensor
)

func (s Shape) random(stream uint64) *rand.PCG {
	// A step of 2^64 over the golden ratio keeps the streams' states far apart.
	return rand.NewPCG(s.Seed, (stream+1)*0x9e3779b97f4a7c15)
}

// uniform returns a number with a mean of 0 and a deviation of 1.
func uniform(random *rand.PCG) float64 {
	const sqrt3 = 1.7320508075688772
	return float64(int32(random.Uint64())) * (sqrt3 / (1 << 31))
}

func appendFloat32(dst []byte, value float64) []byte {
	return binary.LittleEndian.AppendUint32(dst, math.Float32bits(float32(value)))
}

func norm(name string, length int) tensor {
	return tensor{record(name, ggufformat.F32, length), func(*rand.PCG) rowMaker {
		return func(dst []byte, _ int) []byte {
			for range length {
				dst = appendFloat32(dst, 1)
			}
			return dst
		}
	}}
}

// quantised returns a Q4_0 matrix of random weights that multiplies the root
// mean square of its input by gain.
func quantised(name string, gain float64, lengths ...int) tensor {
	const nibbleMeanSquare = 21.5 // of the values -8 to 7
	scale := float16(gain / math.Sqrt(nibbleMeanSquare*float64(lengths[0])))
	return tensor{record(name, ggufformat.Q4, lengths...), func(random *rand.PCG) rowMaker {
		return func(dst []byte, _ int) []byte {
			for range lengths[0] / q4Elements {
				low, high := random.Uint64(), random.Uint64()
				// Nibbles average -0.5. Without a random sign on the scale,
				// all rows would share that bias and drown the token.
				sign := uint16(low^high) & 0x8000
				dst = binary.LittleEndian.AppendUint16(dst, scale|sign)
				dst = binary.LittleEndian.AppendUint64(dst, low)
				dst = binary.LittleEndian.AppendUint64(dst, high)
			}
			return dst
		}
	}}
}

// float16 rounds a number between 0 and 1 down to half precision.
func float16(value float64) uint16 {
	const smallestNormal = 1.0 / (1 << 14)
	if value < smallestNormal {
		return uint16(value * (1 << 24))
	}
	fraction, exponent := math.Frexp(value)
	return uint16(exponent+14)<<10 | uint16(fraction*(1<<11))&0x3ff
}
