package routingtrace

import (
	"bytes"
	"fmt"
	"iter"
	"math"
	"strconv"
)

// These functions take values from a line that is known to be valid JSON.
// encoding/json would be several times slower on the lists, and would read a
// null in one as expert 0.

func absent(raw []byte) bool {
	return len(raw) == 0 || string(raw) == "null"
}

func isList(raw []byte) bool {
	return len(raw) > 0 && raw[0] == '['
}

// elements yields the values in a list.
func elements(list []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		depth, start := 0, 1
		for i := 1; i < len(list); i++ {
			switch c := list[i]; {
			case c == '"':
				i = endOfString(list, i)
			case c == '[' || c == '{':
				depth++
			case depth > 0 && (c == ']' || c == '}'):
				depth--
			case depth == 0 && (c == ',' || c == ']'):
				if value := bytes.TrimSpace(list[start:i]); len(value) > 0 && !yield(value) {
					return
				}
				start = i + 1
			}
		}
	}
}

func endOfString(text []byte, quote int) int {
	i := quote + 1
	for ; text[i] != '"'; i++ {
		if text[i] == '\\' {
			i++
		}
	}
	return i
}

// integer returns a whole number from least to most. It also takes 3.0 and
// "3", as data frames and spreadsheets write them.
func integer(what string, raw []byte, least, most int64) (int64, error) {
	if absent(raw) {
		return 0, fmt.Errorf("%s is missing", what)
	}
	if n, ok := digits(raw); ok && n >= least && n <= most {
		return n, nil
	}
	raw = bytes.Trim(raw, `" `)
	value, err := strconv.ParseFloat(string(raw), 64)
	if err != nil || value != math.Trunc(value) {
		return 0, fmt.Errorf("%s is %s, not a whole number", what, excerpt(raw))
	}
	if value < float64(least) || value > float64(most) {
		return 0, fmt.Errorf("%s %.15g is out of range (%d to %d)", what, value, least, most)
	}
	return int64(value), nil
}

// digits is the fast path of integer.
func digits(raw []byte) (n int64, ok bool) {
	const maxDigits = 18
	for _, c := range raw {
		if c < '0' || c > '9' {
			return 0, false
		}
		n = 10*n + int64(c-'0')
	}
	return n, len(raw) <= maxDigits
}

// excerpt quotes the start of some text from the file.
func excerpt(text []byte) string {
	const maxBytes = 32
	if len(text) > maxBytes {
		return fmt.Sprintf("%q...", text[:maxBytes])
	}
	return fmt.Sprintf("%q", text)
}
