// Package spelling finds the valid word that a wrong one was meant to be. It has no state.
package spelling

import (
	"fmt"
	"math"

	"github.com/agnivade/levenshtein"
)

// Unknown returns the error for a word that is not among the valid ones, as in
// `"x" is not a port of br0; the nearest is "y"`.
func Unknown(word, what string, valid []string) error {
	const longest = 64 // beyond which no word is a slip of the finger
	word = word[:min(len(word), longest)]
	hint, fewest := "", math.MaxInt
	for _, candidate := range valid {
		// Of two that are as near, the one of the same length is likelier: two letters were swapped.
		if slips := 2*levenshtein.ComputeDistance(word, candidate) + min(max(len(word)-len(candidate), len(candidate)-len(word)), 1); slips < fewest {
			hint, fewest = fmt.Sprintf("; the nearest is %q", candidate), slips
		}
	}
	return fmt.Errorf("%q is not %s%s", word, what, hint)
}
