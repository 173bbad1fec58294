package fakecuda

import (
	"compress/gzip"
	"encoding/json"
	"math"
	"math/big"
	"os"
	"strings"
	"testing"
)

// The ids of calls in CUPTI's headers, and its kinds of copy, by their names in a trace.
var (
	runtimeCalls = map[string]uint32{
		"cudaLaunchKernel": 211, "cudaLaunchKernelExC": 430, "cudaGraphLaunch": 311, "cudaMemcpyAsync": 41, "cudaMemsetAsync": 51,
		"cudaLaunchCooperativeKernel": 269, "cudaStreamSynchronize": 131, "cudaEventRecord": 135,
	}
	driverCalls = map[string]uint32{"cuLaunchKernel": 307, "cuLaunchKernelEx": 652}
	copyKinds   = map[string]uint32{"HtoD": 1, "DtoH": 2, "DtoD": 8, "PtoP": 10}
)

// FromKineto returns the script lines of a gzipped trace of an NVIDIA GPU. It
// shares no code with the importer, whose result tests compare with it.
func FromKineto(t testing.TB, path string) (lines []any) {
	t.Helper()
	var activities []Activity
	first := int64(math.MaxInt64)
	for _, e := range readKineto(t, path) {
		a := Activity{
			Start: nanoseconds(e.Ts), Duration: nanoseconds(e.Dur), Bytes: e.Args.Bytes,
			Device: uint32(e.Args.Device), Stream: uint32(e.Args.Stream), Correlation: uint32(e.Args.Correlation), Grid: e.Args.Grid, Block: e.Args.Block,
		}
		switch {
		case e.Cat == "kernel":
			a.Name = e.Name
		case e.Cat == "gpu_memcpy":
			a.Action, a.Detail = Copy, copyKinds[strings.Fields(e.Name)[1]]
		case e.Cat == "gpu_memset":
			a.Action = Fill
		case runtimeCalls[e.Name] != 0:
			a.Action, a.Detail, a.Thread = RuntimeCall, runtimeCalls[e.Name], 1
		case driverCalls[e.Name] != 0:
			a.Action, a.Detail, a.Thread = DriverCall, driverCalls[e.Name], 1
		default:
			continue
		}
		activities, first = append(activities, a), min(first, a.Start)
	}
	for _, a := range activities {
		a.Start -= first
		lines = append(lines, a)
	}
	return lines
}

type kinetoEvent struct {
	Cat, Name string
	Ts, Dur   json.Number
	Args      struct {
		Device, Stream, Correlation, Bytes int64
		Grid, Block                        [3]int32
	}
}

func readKineto(t testing.TB, path string) []kinetoEvent {
	t.Helper()
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	var trace struct{ TraceEvents []kinetoEvent }
	text, err := gzip.NewReader(file)
	if err == nil {
		err = json.NewDecoder(text).Decode(&trace)
	}
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return trace.TraceEvents
}

func nanoseconds(microseconds json.Number) int64 {
	exact, ok := new(big.Rat).SetString(string(microseconds))
	if !ok {
		return 0
	}
	exact.Mul(exact, big.NewRat(1000, 1))
	return new(big.Int).Quo(exact.Num(), exact.Denom()).Int64()
}
