package family

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

const (
	// A mangled name can refer to its own parts, and so expand without bound.
	maxNameLog2  = 15
	maxNameBytes = 1 << maxNameLog2

	displayArgumentBytes = 48
	displayBytes         = 160
)

// signature is a kernel's name in one spelling, whichever tool reported it.
type signature struct {
	function  string // with its namespaces, without any template arguments
	arguments string // the template arguments, without the outer brackets
}

var (
	spellings = strings.NewReplacer(
		"(anonymous namespace)::", "", "<unnamed>::", "", "(bool)0", "false", "(bool)1", "true", " >", ">", ", ", ",")
	// Nsight Systems writes (unsigned long)2 where other tools write 2ul.
	integerType = regexp.MustCompile(`\((?:unsigned )?(?:int|long long|long|short|char)\)(-?\d)|\b(\d+)(?:ull|ul|ll|u|l)\b`)
	// What holds digits in a mangled name without being an identifier: literals, back-references and float types.
	mangledNoise = regexp.MustCompile(`^(?:L[a-z]n?\d+E|[ST][0-9A-Z]?_|DF\d+[b_])`)
)

func parseName(name string) signature {
	name = strings.TrimSpace(name[:min(len(name), maxNameBytes)])
	name = strings.TrimSuffix(strings.TrimSuffix(name, " [clone .kd]"), ".kd") // ROCm's kernel descriptors
	if strings.HasPrefix(name, "_Z") {
		plain, err := demangle.ToString(name, demangle.NoParams, demangle.MaxLength(maxNameLog2))
		if err != nil {
			plain = salvageMangled(name)
		}
		name = plain
	}
	// Nsight Systems leaves a comparison in such a return type bare, so its brackets do not pair.
	if strings.HasPrefix(name, "std::enable_if") {
		if _, rest, ok := strings.Cut(name, ">::type "); ok {
			name = rest
		}
	}
	return splitName(respell(strings.TrimPrefix(name, "void ")))
}

func respell(name string) string {
	return integerType.ReplaceAllString(spellings.Replace(name), "$1$2")
}

// splitName drops the parameters. It accepts a name that is cut off.
func splitName(name string) signature {
	var function, arguments strings.Builder
	angles, parentheses := 0, 0
	for _, c := range []byte(name) {
		outside := angles == 0
		switch {
		case c == '(' && outside:
			return signature{strings.TrimSpace(function.String()), arguments.String()}
		case c == '(':
			parentheses++
		case c == ')' && parentheses > 0:
			parentheses--
		case c == '<' && parentheses == 0:
			angles++
		case c == '>' && parentheses == 0 && !outside:
			angles--
		}
		switch {
		case outside && angles == 0:
			function.WriteByte(c)
		case !outside && angles > 0:
			arguments.WriteByte(c)
		case outside && arguments.Len() > 0:
			arguments.WriteByte(',')
		}
	}
	return signature{function.String(), arguments.String()}
}

// salvageMangled makes a name of the identifiers in one that is cut off, or too new for the demangler.
func salvageMangled(mangled string) string {
	var function, arguments []string
	into := &function
	for rest := strings.TrimLeft(mangled, "_ZNL"); rest != ""; {
		digits := len(rest) - len(strings.TrimLeft(rest, "0123456789"))
		length, err := strconv.Atoi(rest[:digits])
		if err != nil {
			into = &arguments
			rest = rest[max(1, digits, len(mangledNoise.FindString(rest))):]
			continue
		}
		rest = rest[digits:]
		length = min(length, len(rest))
		if !strings.HasPrefix(rest, "_GLOBAL__N") {
			*into = append(*into, rest[:length])
		}
		rest = rest[length:]
	}
	if len(function) == 0 {
		return mangled
	}
	return strings.Join(function, "::") + "<" + strings.Join(arguments, "::") + ">"
}

// wrapped returns the kernel that a generic launcher runs: its longest template argument.
func (s signature) wrapped() signature {
	longest, start, depth := "", 0, 0
	for i, c := range []byte(s.arguments + ",") {
		switch c {
		case '<', '(':
			depth++
		case '>', ')':
			depth--
		case ',':
			if depth > 0 && i < len(s.arguments) {
				continue
			}
			if i-start > len(longest) {
				longest = s.arguments[start:i]
			}
			start = i + 1
		}
	}
	return splitName(strings.TrimPrefix(longest, "void "))
}

func (s signature) display() string {
	if s.arguments == "" {
		return shorten(s.function, displayBytes)
	}
	return shorten(s.function, displayBytes) + "<" + shorten(s.arguments, displayArgumentBytes) + ">"
}

func shorten(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strings.ToValidUTF8(text, "?")
}
