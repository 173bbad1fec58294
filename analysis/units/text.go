package units

import (
	"strconv"
	"strings"
	"unicode"
)

// Text makes a name from a file safe to show on one line of a terminal, by
// writing control characters as escapes.
func Text(name string) string {
	var safe strings.Builder
	for _, r := range name {
		if unicode.IsGraphic(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return safe.String()
}
