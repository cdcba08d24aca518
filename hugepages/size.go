package hugepages

import (
	"fmt"
	"strconv"
	"strings"
)

// Size is an amount of memory in bytes. A *Size is a command-line flag.
type Size int64

// Units of Size.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
)

func (s Size) String() string {
	switch {
	case s == 0:
		return "0"
	case s%GiB == 0:
		return fmt.Sprintf("%d GiB", s/GiB)
	case s >= MiB:
		return fmt.Sprintf("%d MiB", (s+MiB-1)/MiB)
	}
	return fmt.Sprintf("%d KiB", (s+KiB-1)/KiB)
}

// Set parses a size such as 512M, 2G or "2 GiB".
func (s *Size) Set(text string) error {
	upper := strings.ToUpper(strings.TrimSpace(text))
	digits := strings.TrimRight(upper, "KMGIB ")
	suffix := strings.TrimSuffix(strings.TrimSuffix(strings.TrimSpace(upper[len(digits):]), "B"), "I")
	unit := map[string]Size{"K": KiB, "M": MiB, "G": GiB}[suffix]
	count, err := strconv.ParseUint(digits, 10, 31)
	if err != nil || unit == 0 {
		return fmt.Errorf("%q is not a size; write a whole number and a unit, as in 512M or 2G", text)
	}
	*s = Size(count) * unit
	return nil
}

// Type names the flag's argument.
func (*Size) Type() string { return "size" }
