package pktgen

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/spelling"
)

// Unit is what a Rate counts.
type Unit uint8

// The units.
const (
	FramesPerSecond Unit = iota
	BitsPerSecond
	PercentOfLine
)

// Rate is as a person gives it.
type Rate struct {
	Value float64
	Unit  Unit
}

var (
	quantity = regexp.MustCompile(`^([0-9.]+(?:e[-+]?\d+)?) ?([kKMGg]?)(|pps|fps|bps|bit/s|b/s|%)$`)
	prefixes = map[string]float64{"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "g": 1e9}
)

// UnmarshalText reads 1.5M, 10Gbps or 50%.
func (r *Rate) UnmarshalText(text []byte) (err error) {
	parts := quantity.FindStringSubmatch(string(text))
	if parts != nil {
		r.Value, err = strconv.ParseFloat(parts[1], 64)
	}
	if parts == nil || err != nil || r.Value*prefixes[parts[2]] > 1e13 {
		return errors.New("write frames a second such as 1.5M, bits such as 10Gbps, or a part of the line such as 50%")
	}
	switch r.Value, r.Unit = r.Value*prefixes[parts[2]], FramesPerSecond; {
	case parts[3] == "%":
		r.Unit = PercentOfLine
	case strings.HasPrefix(parts[3], "b"):
		r.Unit = BitsPerSecond
	}
	return nil
}

// MarshalText writes what UnmarshalText reads.
func (r Rate) MarshalText() ([]byte, error) {
	return []byte(strconv.FormatFloat(r.Value, 'f', -1, 64) + [...]string{"", "bps", "%"}[r.Unit]), nil
}

// CountInto returns a flag's parser for a count such as 1.5M.
func CountInto[T int | float64](count *T) func(string) error {
	return func(text string) error {
		var r Rate
		if err := r.UnmarshalText([]byte(text)); err != nil || r.Unit != FramesPerSecond {
			return errors.New("write a count such as 200, 500k or 1.5M")
		}
		*count = T(r.Value)
		return nil
	}
}

// decimalInto takes no leading zero for octal, as the library's own flags do.
func decimalInto[T uint16 | uint32](n *T) func(string) error {
	return func(text string) error {
		value, err := strconv.ParseUint(text, 10, 32)
		if *n = T(value); err != nil || uint64(*n) != value || value == 0 {
			return fmt.Errorf("write a whole number from 1 to %d", ^T(0))
		}
		return nil
	}
}

func (t *Traffic) setSizes(text string) error {
	if t.Sizes = nil; strings.EqualFold(text, "imix") {
		t.Sizes = IMIX
		return nil
	}
	for word := range strings.SplitSeq(text, ",") {
		size, err := strconv.Atoi(strings.TrimSpace(word))
		if err != nil || size < MinSize || size > MaxSize {
			return fmt.Errorf("write imix, or sizes from %d to %d such as 64,1518", MinSize, MaxSize)
		}
		t.Sizes = append(t.Sizes, size)
	}
	return nil
}

// Flags returns those that describe a stream. They are also the keys of a file of streams.
func (t *Traffic) Flags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("stream", pflag.ContinueOnError)
	text := func(name string, into interface{ UnmarshalText([]byte) error }, usage string) {
		flags.Func(name, usage, func(text string) error { return into.UnmarshalText([]byte(text)) })
	}
	flags.Func("flows", "the `count` of flows (default 1)", CountInto(&t.Flows))
	flags.Float64Var(&t.Skew, "skew", t.Skew, "the `exponent` of Zipf's law over the flows; 0 is uniform, 1 typical")
	flags.Func("size", "frame `sizes` with the CRC, used in turn, or imix (default 64)", t.setSizes)
	flags.BoolVar(&t.IPv6, "ipv6", t.IPv6, "send IPv6")
	flags.BoolVar(&t.TCP, "tcp", t.TCP, "send TCP, and not UDP")
	flags.Func("src", "the source `address` of the first flow, or a prefix to scatter them over (default 10.0.0.0, or 2001:2::1)", func(text string) error {
		if t.Sources = (netip.Prefix{}); strings.Contains(text, "/") {
			return t.Sources.UnmarshalText([]byte(text))
		}
		return t.FirstSource.UnmarshalText([]byte(text))
	})
	flags.Func("dst", "the destination, or their `prefix` (default 198.18.0.0/15, or 2001:2:0:1::/64)", func(text string) error {
		if !strings.Contains(text, "/") {
			text += map[bool]string{false: "/32", true: "/128"}[strings.Contains(text, ":")]
		}
		return t.Destinations.UnmarshalText([]byte(text))
	})
	flags.Func("dst-port", "the destination `port` (default: scattered)", decimalInto(&t.DstPort))
	text("src-mac", &t.SrcMAC, "the source `address` (default 02:00:00:00:00:01)")
	text("dst-mac", &t.DstMAC, "the destination `address` (default 02:00:00:00:00:02)")
	flags.Func("vlan", "tag the frames with this `VLAN`", decimalInto(&t.VLAN))
	flags.Func("vxlan", "put the frames into VXLAN with this `VNI`", decimalInto(&t.VNI))
	text("vxlan-src", &t.OuterSrc, "the tunnel's source `address` (default 192.0.2.1)")
	text("vxlan-dst", &t.OuterDst, "the tunnel's destination `address` (default 192.0.2.2)")
	return flags
}

const maxStreamsFile = 1 << 20

// LoadStreams reads a YAML list of streams, each of which begins as base.
func LoadStreams(path string, base Traffic) ([]Traffic, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxStreamsFile+1))
	if err != nil {
		return nil, err
	}
	streams, err := parseStreams(text, base)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return streams, nil
}

func parseStreams(text []byte, base Traffic) (streams []Traffic, err error) {
	var list []map[string]yaml.Node
	if len(text) > maxStreamsFile {
		return nil, errors.New("it is larger than 1 MiB")
	} else if err := yaml.Unmarshal(text, &list); err != nil || len(list) == 0 || len(list) > MaxStreams {
		return nil, errors.Join(fmt.Errorf(`write a list of 1 to %d streams, each as in "- {name: web, tcp: true}"`, MaxStreams), err)
	}
	for i, keys := range list {
		t := base
		flags, valid := t.Flags(), []string(nil)
		flags.StringVar(&t.Name, "name", fmt.Sprint("stream ", i+1), "")
		flags.Float64Var(&t.Share, "share", 1, "")
		flags.BoolVar(&t.Reverse, "reverse", false, "")
		flags.VisitAll(func(f *pflag.Flag) { valid = append(valid, f.Name) })
		for key, node := range keys {
			var words []string
			if node.Kind == yaml.AliasNode {
				node = *node.Alias
			}
			for _, item := range node.Content {
				words = append(words, item.Value)
			}
			flag, value := flags.Lookup(strings.ReplaceAll(key, "_", "-")), cmp.Or(node.Value, strings.Join(words, ","))
			if flag == nil {
				return nil, fmt.Errorf("line %d: %w", node.Line, spelling.Unknown(key, "a key of a stream", valid))
			} else if value == "" || node.Kind == yaml.MappingNode {
				return nil, fmt.Errorf("line %d: %s needs a value", node.Line, key)
			} else if err := flag.Value.Set(value); err != nil {
				return nil, fmt.Errorf("line %d: %s cannot be %.60q: %w", node.Line, key, value, err)
			}
		}
		if slices.ContainsFunc(streams, func(other Traffic) bool { return other.Name == t.Name }) {
			return nil, fmt.Errorf("two streams are named %q", t.Name)
		}
		streams = append(streams, t)
	}
	return streams, nil
}

// BothWays adds the answers of each stream.
func BothWays(streams []Traffic) (both []Traffic) {
	for _, t := range streams {
		back := t
		t.Name, back.Name, back.Reverse = cmp.Or(t.Name, "forward"), strings.TrimSpace(t.Name+" back"), !t.Reverse
		both = append(both, t, back)
	}
	return both
}
