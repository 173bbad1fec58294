package offload

import (
	"os"
	"regexp"
	"slices"
	"strings"
)

const redacted = "<redacted>"

var (
	// textFlags take text of the user's, which may itself start with a dash.
	textFlags = []string{
		"-p", "--prompt", "-sys", "--system-prompt", "-r", "--reverse-prompt", "--in-prefix", "--in-suffix",
		"--api-key", "-hft", "--hf-token",
	}
	secretFlag     = regexp.MustCompile(`(?i)^-.*(key|token|secret|passw(or)?d|auth|credentials?|prompt|message)$`)
	assignment     = regexp.MustCompile(`^([A-Z_][A-Za-z0-9_]*|[a-z_]*(key|token|secret|password|proxy))=`)
	urlWithSecrets = regexp.MustCompile(`://.*[@?]`)
)

// redact returns a command without prompts, keys and environment values, and what it removed.
func redact(argv []string) (safe, removed []string) {
	safe = slices.Clone(argv)
	hide := func(i int, keep string) {
		removed = append(removed, strings.TrimPrefix(argv[i], keep))
		safe[i] = keep + redacted
	}
	for i := 1; i < len(argv); i++ {
		argument := argv[i]
		name, _, attached := strings.Cut(argument, "=")
		hasNext := i+1 < len(argv)
		switch {
		case attached && (slices.Contains(textFlags, name) || secretFlag.MatchString(name) || assignment.MatchString(argument)):
			hide(i, name+"=")
		case isFreeText(argument) || urlWithSecrets.MatchString(argument):
			hide(i, "")
		case hasNext && (slices.Contains(textFlags, argument) || secretFlag.MatchString(argument) && !strings.HasPrefix(argv[i+1], "-")):
			i++
			hide(i, "")
		}
	}
	return safe, removed
}

// isFreeText finds prompts under unknown flags, and shell scripts, which may hold anything.
func isFreeText(argument string) bool {
	if !strings.ContainsAny(argument, " \t\n") {
		return false
	}
	_, err := os.Stat(argument)
	return err != nil
}

// scrub takes the removed arguments out of a line of the engine's log.
func scrub(line string, removed []string) string {
	for _, secret := range removed {
		if len(secret) >= 4 { // shorter ones would match by chance
			line = strings.ReplaceAll(line, secret, redacted)
		}
	}
	return line
}
