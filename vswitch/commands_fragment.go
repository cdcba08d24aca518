package vswitch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
)

// familyNames are in the order of conntrack's arrays.
var familyNames = []string{"v4", "v6"}

// parseFamily reads the first of n arguments.
func parseFamily(n int, args []string) (int, error) {
	if err := exactly(n, args); err != nil {
		return 0, err
	}
	family := slices.Index(familyNames, args[0])
	if family < 0 {
		return 0, fmt.Errorf("%q is not an address family; use v4 or v6", args[0])
	}
	return family, nil
}

func (c trackerCommands) setReassembly(on bool) func([]string) (string, error) {
	return func(args []string) (string, error) {
		family, err := parseFamily(1, args)
		if err != nil {
			return "", err
		}
		return enabling(on) + " fragmentation reassembly successful\n",
			c.ConfigureConntrack(func(s *conntrack.Settings) { s.Fragments.Families[family].Disabled = !on })
	}
}

func (c trackerCommands) setMinFragment(args []string) (string, error) {
	family, err := parseFamily(2, args)
	if err != nil {
		return "", err
	}
	return c.setCount(args[1:], "minimum fragment size", func(s *conntrack.Settings) *uint32 { return &s.Fragments.Families[family].MinFragment })
}

func (c trackerCommands) setMaxFragments(args []string) (string, error) {
	return c.setCount(args, "maximum fragments", func(s *conntrack.Settings) *uint32 { return &s.Fragments.MaxFragments })
}

func (c trackerCommands) showReassembly(args []string) (fmt.Stringer, error) {
	verbose := takeFlag(&args, "-m", "--more")
	status, err := c.ConntrackStatus()
	if err = cmp.Or(exactly(0, args), err); err != nil {
		return nil, err
	}
	settings := c.ConntrackSettings().Fragments
	var out strings.Builder
	line := func(format string, values ...any) { fmt.Fprintf(&out, "        "+format+"\n", values...) }
	line("Fragmentation Module Status")
	line("---------------------------")
	for family, name := range familyNames {
		enabled := 1
		if settings.Families[family].Disabled {
			enabled = 0
		}
		line("%s enabled: %d", name, enabled)
	}
	line("max num frags (v4/v6): %d", settings.MaxFragments)
	line("num frag: %d", status.HeldFragments)
	for family, name := range familyNames {
		counters := status.Fragments[family]
		line("min %s frag size: %d", name, settings.Families[family].MinFragment)
		line("%s frags accepted: %d", name, counters.Accepted)
		line("%s frags completed: %d", name, counters.Completed)
		line("%s frags expired: %d", name, counters.Expired)
		line("%s frags too small: %d", name, counters.TooSmall)
		line("%s frags overlapped: %d", name, counters.Overlapped)
		line("%s frags purged: %d", name, counters.Purged)
	}
	data := map[string]any{"Settings": settings, "Held": status.HeldFragments, "Counters": status.Fragments}
	if !verbose {
		return unixctl.Reply(out.String(), data), nil
	}
	out.WriteString("\n        Fragment Lists:\n\n")
	waiting, err := c.Assemblies()
	for i := range waiting {
		fmt.Fprintln(&out, waiting[i].String())
	}
	return unixctl.Reply(out.String(), data), err
}
