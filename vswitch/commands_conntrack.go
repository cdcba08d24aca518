package vswitch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/forwarder"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
)

// trackerCommands are the commands of the connection tracker. They need only
// the forwarder, so a long dump holds up no configuration. Scripts compare what
// they print, acknowledgements included, so that is as Open vSwitch prints it.
type trackerCommands struct{ *forwarder.Forwarder }

func (c trackerCommands) register(registry *unixctl.Registry) {
	for _, command := range []unixctl.Command{
		{Name: "dump-conntrack", Usage: "[-m] [-s] [dp] [zone=N]", MaxArgs: 4, Run: c.dump, JSON: c.list},
		{Name: "flush-conntrack", Usage: "[dp] [zone=N] [mark=X[/M]] [labels=Y[/N]] [ct-orig-tuple] [ct-reply-tuple]", MaxArgs: 6, Run: c.flush},
		{Name: "ct-stats-show", Usage: "[-m] [dp] [zone=N]", MaxArgs: 3, Report: c.showStatistics},
		{Name: "ct-bkts", Usage: "[dp] [gt=N]", MaxArgs: 2, Run: c.showBuckets},
		{Name: "ct-get-nconns", Usage: "[dp]", MaxArgs: 1, Report: c.count},
		{Name: "ct-get-maxconns", Usage: "[dp]", MaxArgs: 1, Report: c.getMax},
		{Name: "ct-set-maxconns", Usage: "[dp] maxconns", MinArgs: 1, MaxArgs: 2, Run: c.setMax},
		{Name: "ct-get-tcp-seq-chk", Usage: "[dp]", MaxArgs: 1, Report: c.getSequenceCheck},
		{Name: "ct-enable-tcp-seq-chk", Usage: "[dp]", MaxArgs: 1, Run: c.setSequenceCheck(true)},
		{Name: "ct-disable-tcp-seq-chk", Usage: "[dp]", MaxArgs: 1, Run: c.setSequenceCheck(false)},
		{Name: "ct-get-limits", Usage: "[dp] [zone=N1[,N2]...]", MaxArgs: 2, Report: c.getLimits},
		{Name: "ct-set-limits", Usage: "[dp] [default=L] [zone=N,limit=L]...", MinArgs: 1, MaxArgs: unixctl.Unlimited, Run: c.setLimits},
		{Name: "ct-del-limits", Usage: "[dp] [default] [zone=N1[,N2]...]", MinArgs: 1, MaxArgs: 3, Run: c.deleteLimits},
		{Name: "ipf-get-status", Usage: "[-m] [dp]", MaxArgs: 2, Report: c.showReassembly},
		{Name: "ipf-set-enabled", Usage: "[dp] v4|v6", MinArgs: 1, MaxArgs: 2, Run: c.setReassembly(true)},
		{Name: "ipf-set-disabled", Usage: "[dp] v4|v6", MinArgs: 1, MaxArgs: 2, Run: c.setReassembly(false)},
		{Name: "ipf-set-min-frag", Usage: "[dp] v4|v6 minfragment", MinArgs: 2, MaxArgs: 3, Run: c.setMinFragment},
		{Name: "ipf-set-max-nfrags", Usage: "[dp] maxfrags", MinArgs: 1, MaxArgs: 2, Run: c.setMaxFragments},
	} {
		command.Name = "dpctl/" + command.Name
		registry.Register(command.Within(asDpctl))
	}
}

// asDpctl takes off the datapath's name, and puts a refusal in the frame in which scripts know it.
func asDpctl(args []string, run func([]string) error) error {
	if err := run(slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return CheckDatapathName([]string{arg}) == nil })); err != nil {
		return fmt.Errorf("ovs-vswitchd: %w (Invalid argument)", err)
	}
	return nil
}

// Scripts compare this refusal, and that of parseCount.
var errNoSuchDatapath = errors.New("datapath not found")

// exactly refuses more than n arguments: the first is then the name of no datapath.
func exactly(n int, args []string) error {
	switch {
	case len(args) > n:
		return errNoSuchDatapath
	case len(args) < n:
		return errors.New("an argument is missing; list-commands shows the usage")
	}
	return nil
}

// takeFlag removes a flag from the arguments, and reports whether it was there.
func takeFlag(args *[]string, spellings ...string) bool {
	before := len(*args)
	*args = slices.DeleteFunc(*args, func(arg string) bool { return slices.Contains(spellings, arg) })
	return len(*args) < before
}

// takeValue removes an argument key=value.
func takeValue(args *[]string, key string) (value string, present bool) {
	for i, arg := range *args {
		if value, present = strings.CutPrefix(arg, key+"="); present {
			*args = slices.Delete(*args, i, i+1)
			return value, true
		}
	}
	return "", false
}

func parseZone(text string) (uint16, error) {
	zone, err := strconv.ParseUint(text, 0, 16)
	if err != nil {
		return 0, fmt.Errorf("zone %q is no number from 0 to 65535", text)
	}
	return uint16(zone), nil
}

func parseCount(what, text string) (uint32, error) {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%s missing or malformed", what)
	}
	return uint32(n), nil
}

func takeZone(args *[]string) (filter conntrack.Filter, err error) {
	var text string
	if text, filter.InZone = takeValue(args, "zone"); filter.InZone {
		filter.Zone, err = parseZone(text)
	}
	return filter, err
}

// each visits the connections of the zone that the arguments name, or all.
func (c trackerCommands) each(args []string, visit func(*conntrack.Entry)) error {
	filter, err := takeZone(&args)
	if err = cmp.Or(err, exactly(0, args)); err != nil {
		return err
	}
	return c.Connections(filter, visit)
}

func (c trackerCommands) dump(args []string) (string, error) {
	format := conntrack.Format{Verbose: takeFlag(&args, "-m", "--more"), Timeouts: takeFlag(&args, "-s", "--statistics")}
	var out strings.Builder
	var line []byte
	err := c.each(args, func(e *conntrack.Entry) {
		line = append(e.AppendText(line[:0], format), '\n')
		out.Grow(len(line)) // doubles, where appending would add a quarter
		out.Write(line)
	})
	return out.String(), err
}

func (c trackerCommands) list(args []string) (any, error) {
	takeFlag(&args, "-m", "--more", "-s", "--statistics") // JSON has everything
	var entries []any
	err := c.each(args, func(e *conntrack.Entry) { entries = append(entries, e.JSON()) })
	return entries, err
}

func (c trackerCommands) flush(args []string) (string, error) {
	filter, err := takeZone(&args)
	if text, given := takeValue(&args, "mark"); given {
		err = cmp.Or(err, filter.ParseMark(text))
	}
	if text, given := takeValue(&args, "labels"); given {
		err = cmp.Or(err, filter.ParseLabel(text))
	}
	if err != nil {
		return "", err
	}
	var tuples [2]string
	if copy(tuples[:], args) < len(args) {
		return "", errors.New("give at most two tuples: the original direction's, and the reply's")
	}
	if err := filter.ParseTuples(tuples[0], tuples[1]); err != nil {
		return "", err
	}
	return "", c.FlushConnections(filter)
}

func (c trackerCommands) showStatistics(args []string) (fmt.Stringer, error) {
	verbose := takeFlag(&args, "-m", "--more")
	var protocols [256]int
	var states [conntrack.Reset + 1]int
	total := 0
	if err := c.each(args, func(e *conntrack.Entry) {
		total++
		if protocols[e.Proto]++; e.Proto == packet.ProtoTCP {
			states[e.TCPState()]++
		}
	}); err != nil {
		return nil, err
	}
	var out strings.Builder
	counts := map[string]int{"Total": total}
	fmt.Fprintf(&out, "Connections Stats:\n    Total: %d\n", total)
	for _, row := range []struct {
		name  string
		count int
	}{
		{"TCP", protocols[packet.ProtoTCP]}, {"UDP", protocols[packet.ProtoUDP]}, {"SCTP", protocols[packet.ProtoSCTP]},
		{"ICMP", protocols[packet.ProtoICMP] + protocols[packet.ProtoICMPv6]}, {"IGMP", protocols[packet.ProtoIGMP]},
	} {
		counts[row.name] = row.count
		if total -= row.count; row.count == 0 {
			continue
		}
		fmt.Fprintf(&out, "  %s: %d\n", row.name, row.count)
		if row.name == "TCP" && verbose {
			out.WriteString("    Conn per TCP states:\n")
			for state, count := range states {
				if count > 0 {
					fmt.Fprintf(&out, "\t  [%s]=%d\n", conntrack.TCPState(state), count)
				}
			}
		}
	}
	if counts["Other"] = total; total > 0 {
		fmt.Fprintf(&out, "  Other: %d\n", total)
	}
	return unixctl.Reply(out.String(), counts), nil
}

// showBuckets presents the table as one bucket, as Open vSwitch does.
func (c trackerCommands) showBuckets(args []string) (string, error) {
	var threshold uint32
	var err error
	if text, given := takeValue(&args, "gt"); given {
		threshold, err = parseCount("gt", text)
	}
	status, statusErr := c.ConntrackStatus()
	text := fmt.Sprintf("Total Buckets: 1\nCurrent Connections: %d\n\n", status.Connections)
	if status.Connections > threshold {
		const rule = "+-----------+-----------------------------------------+\n"
		text += fmt.Sprintf("%s|  Buckets  |         Connections per Buckets         |\n%[1]s   0..  7   | %5d\n\n", rule, status.Connections)
	}
	return text, cmp.Or(err, exactly(0, args), statusErr)
}

func countReply(n uint32) fmt.Stringer { return unixctl.Reply(fmt.Sprintln(n), n) }

func (c trackerCommands) count(args []string) (fmt.Stringer, error) {
	status, err := c.ConntrackStatus()
	return countReply(status.Connections), cmp.Or(exactly(0, args), err)
}

func (c trackerCommands) getMax(args []string) (fmt.Stringer, error) {
	return countReply(c.ConntrackSettings().MaxConnections), exactly(0, args)
}

// setCount changes a setting to the one argument.
func (c trackerCommands) setCount(args []string, what string, field func(*conntrack.Settings) *uint32) (string, error) {
	if err := exactly(1, args); err != nil {
		return "", err
	}
	n, err := parseCount(what, args[0])
	if err != nil {
		return "", err
	}
	return "setting " + what + " successful\n", c.ConfigureConntrack(func(s *conntrack.Settings) { *field(s) = n })
}

func (c trackerCommands) setMax(args []string) (string, error) {
	return c.setCount(args, "maxconns", func(s *conntrack.Settings) *uint32 { return &s.MaxConnections })
}

func enabling(on bool) string {
	if on {
		return "enabling"
	}
	return "disabling"
}

func (c trackerCommands) getSequenceCheck(args []string) (fmt.Stringer, error) {
	if c.ConntrackSettings().SkipSequenceCheck {
		return unixctl.Reply("TCP sequence checking: disabled\n", false), exactly(0, args)
	}
	return unixctl.Reply("TCP sequence checking: enabled\n", true), exactly(0, args)
}

func (c trackerCommands) setSequenceCheck(on bool) func([]string) (string, error) {
	return func(args []string) (string, error) {
		if err := exactly(0, args); err != nil {
			return "", err
		}
		return enabling(on) + " TCP sequence checking successful\n", c.ConfigureConntrack(func(s *conntrack.Settings) { s.SkipSequenceCheck = !on })
	}
}
