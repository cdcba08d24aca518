package commands

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bfd"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bond"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/link"
)

func (s *set) linkCommands() []unixctl.Command {
	enable := func(enabled bool, reply string) func([]string) (string, error) {
		return s.onMember(func(b *bond.Bond, m *bond.Member, _ []string) (string, error) {
			b.Enable(m, enabled)
			return reply, nil
		})
	}
	withJSON := func(data func([]string) (any, error), c unixctl.Command) unixctl.Command {
		c.JSON = data
		return c
	}
	bonds, groups := s.listAggregates("bond", hasBond), s.listAggregates(lacpPort, hasLACP)
	return []unixctl.Command{
		withJSON(bonds, command("bond/list", "", s.listBonds)),
		withJSON(bonds, command("bond/show", "[port]", s.showAggregates("bond", hasBond, func(w io.Writer, a *bridge.Aggregate) {
			a.Bond.Show(w, a.Config.Name, macText(a.ActiveMAC()), s.Now())
		}))),
		command("bond/set-active-member", "port member", s.onMember(activateMember)),
		command("bond/enable-member", "port member", enable(true, "enabled")),
		command("bond/disable-member", "port member", enable(false, "disabled")),
		command("bond/migrate", "port hash member", s.onMember(migrateBucket)),
		command("bond/hash", "mac [vlan] [basis]", showSourceHash),
		withJSON(groups, command("lacp/show", "[port]", s.showLACP(link.AboutLACP))),
		withJSON(groups, command("lacp/show-stats", "[port]", s.showLACP(link.AboutLACPStats))),
		withJSON(s.listSessions, command("bfd/show", "[interface]", s.showSessions)),
		command("bfd/set-forwarding", "[interface] normal|false|true", s.overrideSessions),
		withJSON(s.listTrees(false), command("stp/show", "[bridge]", s.showTrees(false))),
		withJSON(s.listTrees(true), command("rstp/show", "[bridge]", s.showTrees(true))),
		command("stp/tcn", "[bridge]", s.changeTopology(false)),
		command("rstp/tcn", "[bridge]", s.changeTopology(true)),
		withJSON(s.listLLDP, command("lldp/neighbor", "[interface]", s.showLLDP)),
	}
}

const lacpPort = "port with LACP"

func hasBond(a *bridge.Aggregate) bool { return a.Bond != nil }
func hasLACP(a *bridge.Aggregate) bool { return a.Config.LACP != nil }

// findAggregates returns those that are wanted, in order: the one that args names, or else all.
func (s *set) findAggregates(kind string, wanted func(*bridge.Aggregate) bool, args []string) (found []*bridge.Aggregate, err error) {
	s.ExchangeLinks()
	for _, b := range s.Bridges {
		for name, a := range b.Aggregates {
			if wanted(a) && (len(args) == 0 || args[0] == name) {
				found = append(found, a)
			}
		}
	}
	if len(found) == 0 && len(args) > 0 {
		return nil, fmt.Errorf("%q is not a %s; leave the name out to list them", args[0], kind)
	}
	slices.SortFunc(found, func(a, b *bridge.Aggregate) int { return cmp.Compare(a.Config.Name, b.Config.Name) })
	return found, nil
}

func (s *set) showAggregates(kind string, wanted func(*bridge.Aggregate) bool, show func(io.Writer, *bridge.Aggregate)) func([]string) (string, error) {
	return func(args []string) (string, error) {
		s.Credit()
		found, err := s.findAggregates(kind, wanted, args)
		var text strings.Builder
		for _, a := range found {
			show(&text, a)
		}
		return text.String(), err
	}
}

// ask writes the link part's answer to a question.
func (s *set) ask(w io.Writer, q link.Question) error {
	answer, err := s.Links.Ask(q)
	fmt.Fprint(w, answer.Text)
	return err
}

func (s *set) showLACP(about link.Subject) func([]string) (string, error) {
	return func(args []string) (string, error) {
		found, err := s.findAggregates(lacpPort, hasLACP, args)
		var text strings.Builder
		for _, a := range found {
			err = cmp.Or(err, s.ask(&text, link.Question{About: about, Name: a.Config.Name}))
		}
		return text.String(), err
	}
}

type listedAggregate struct {
	Name       string
	Mode, LACP string `json:",omitzero"`
	Members    []listedMember
}

type listedMember struct {
	Name                         string
	Enabled, Active, LACPCurrent bool
	LACP                         *lacp.Stats `json:",omitzero"`
}

func (s *set) listAggregates(kind string, wanted func(*bridge.Aggregate) bool) func([]string) (any, error) {
	return func(args []string) (any, error) {
		found, err := s.findAggregates(kind, wanted, args)
		var listed []listedAggregate
		for _, a := range found {
			var answer link.Answer
			if hasLACP(a) && err == nil {
				answer, err = s.Links.Ask(link.Question{About: link.AboutLACPStats, Name: a.Config.Name})
			}
			listed = append(listed, listAggregate(a, answer.LACP))
		}
		return listed, err
	}
}

func listAggregate(a *bridge.Aggregate, stats map[string]lacp.Stats) listedAggregate {
	listed := listedAggregate{Name: a.Config.Name, LACP: a.LACPStatus().String()}
	for _, p := range a.Members {
		member := listedMember{Name: p.Config.Name, Enabled: p.Pipeline.Live, LACPCurrent: p.Heard.LACPCurrent}
		if a.Bond != nil {
			m := a.Bond.Member(p.Config.Name)
			listed.Mode, member.Enabled, member.Active = a.Bond.Config().Mode.String(), m.Enabled, m == a.Bond.Active()
		}
		if hasLACP(a) {
			member.LACP = new(stats[p.Config.Name])
		}
		listed.Members = append(listed.Members, member)
	}
	return listed
}

func (s *set) listBonds(args []string) (string, error) {
	rows, err := s.showAggregates("bond", hasBond, func(w io.Writer, a *bridge.Aggregate) {
		var names []string
		for _, m := range a.Bond.Members() {
			names = append(names, logging.Printable(m.Name))
		}
		fmt.Fprintf(w, "%s\t%v\t0\t%s\n", logging.Printable(a.Config.Name), a.Bond.Config().Mode, strings.Join(names, ", "))
	})(args)
	return "bond\ttype\trecircID\tmembers\n" + rows, err
}

// onMember runs a command whose first argument names a bond, and whose last names a member.
func (s *set) onMember(run func(*bond.Bond, *bond.Member, []string) (string, error)) func([]string) (string, error) {
	return func(args []string) (string, error) {
		found, err := s.findAggregates("bond", hasBond, args)
		if err != nil {
			return "", err
		}
		a, name := found[0], args[len(args)-1]
		m := a.Bond.Member(name)
		if m == nil {
			return "", fmt.Errorf("bond %q has no member %q; bond/show lists them", a.Config.Name, name)
		}
		defer s.Sync()
		defer a.Members[0].Bridge.RunBond(a)
		return run(a.Bond, m, args)
	}
}

var errMemberDisabled = errors.New("the member is disabled; bond/show says why")

func activateMember(b *bond.Bond, m *bond.Member, _ []string) (string, error) {
	switch {
	case !m.Enabled:
		return "", errMemberDisabled
	case m == b.Active():
		return "no change", nil
	}
	if b.Activate(m); m != b.Active() {
		return "", errors.New("the bond's primary member stays active; change other_config:bond-primary")
	}
	return "done", nil
}

func migrateBucket(b *bond.Bond, m *bond.Member, args []string) (string, error) {
	hash, err := parseNumber("hash", args[1], 0, bond.Buckets-1)
	switch {
	case err != nil:
		return "", err
	case b.Mode() == bond.ActiveBackup:
		return "", errors.New("the bond does not balance; use bond/set-active-member")
	case !m.Enabled:
		return "", errMemberDisabled
	}
	b.Migrate(uint8(hash), m)
	return "migrated", nil
}

func showSourceHash(args []string) (string, error) {
	args = append(args, "0", "0")
	station, stationErr := parseStation(args[1], args[0])
	basis, basisErr := parseNumber("basis", args[2], 0, math.MaxUint32)
	return strconv.Itoa(int(bond.SourceHash(station.MAC, station.VLAN, uint32(basis)))), errors.Join(stationErr, basisErr)
}

// findSpeakers returns the port with a protocol that args names, or else all of them.
func (s *set) findSpeakers(protocol string, runs func(*bridge.Port) bool, args []string) ([]*bridge.Port, error) {
	s.ExchangeLinks()
	ports := slices.SortedFunc(maps.Keys(s.Speakers), func(p, q *bridge.Port) int { return cmp.Compare(p.Config.Name, q.Config.Name) })
	ports = slices.DeleteFunc(ports, func(p *bridge.Port) bool { return !runs(p) || len(args) > 0 && p.Config.Name != args[0] })
	if len(ports) == 0 && len(args) > 0 {
		return nil, fmt.Errorf("no interface %q has %s:enable=true", args[0], protocol)
	}
	return ports, nil
}

func (s *set) findSessions(args []string) ([]*bridge.Port, error) {
	return s.findSpeakers("bfd", func(p *bridge.Port) bool { return p.Config.BFD != nil }, args)
}

func (s *set) showSessions(args []string) (string, error) {
	ports, err := s.findSessions(args)
	var text strings.Builder
	for _, p := range ports {
		if len(args) == 0 {
			fmt.Fprintf(&text, "---- %s ----\n", logging.Printable(p.Config.Name))
		}
		err = cmp.Or(err, s.ask(&text, link.Question{About: link.AboutBFD, Port: p.Pipeline.Serial}))
	}
	return text.String(), err
}

func (s *set) listSessions(args []string) (any, error) {
	ports, err := s.findSessions(args)
	listed := map[string]map[string]string{}
	for _, p := range ports {
		listed[p.Config.Name] = p.BFDStatus().Map()
	}
	return listed, err
}

func (s *set) overrideSessions(args []string) (string, error) {
	last := len(args) - 1
	override, known := map[string]bfd.Override{"normal": bfd.NoOverride, "true": bfd.ForceForwarding, "false": bfd.ForceBlocked}[args[last]]
	if !known {
		return "", fmt.Errorf("%q is not one of normal, false and true", args[last])
	}
	ports, err := s.findSessions(args[:last])
	s.Links.Orders.Overrides = map[link.ID]bfd.Override{}
	for _, p := range ports {
		s.Links.Orders.Overrides[p.Pipeline.Serial] = override
	}
	s.ExchangeLinks()
	s.Sync()
	return "OK", err
}
