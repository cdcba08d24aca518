package ofproto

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

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bfd"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bond"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
)

func (s *Switch) linkCommands() []unixctl.Command {
	showLACP := func(show func(*lacp.Group, io.Writer, string)) func([]string) (string, error) {
		return s.showAggregates(lacpPort, hasLACP, func(w io.Writer, a *aggregate) { show(a.lacp, w, a.config.Name) })
	}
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
		withJSON(bonds, command("bond/show", "[port]", s.showAggregates("bond", hasBond, func(w io.Writer, a *aggregate) {
			a.bond.Show(w, a.config.Name, macText(a.activeMAC()), s.now())
		}))),
		command("bond/set-active-member", "port member", s.onMember(activateMember)),
		command("bond/enable-member", "port member", enable(true, "enabled")),
		command("bond/disable-member", "port member", enable(false, "disabled")),
		command("bond/migrate", "port hash member", s.onMember(migrateBucket)),
		command("bond/hash", "mac [vlan] [basis]", showSourceHash),
		withJSON(groups, command("lacp/show", "[port]", showLACP((*lacp.Group).Show))),
		withJSON(groups, command("lacp/show-stats", "[port]", showLACP((*lacp.Group).ShowStats))),
		withJSON(s.listSessions, command("bfd/show", "[interface]", s.showSessions)),
		command("bfd/set-forwarding", "[interface] normal|false|true", s.overrideSessions),
	}
}

const lacpPort = "port with LACP"

func hasBond(a *aggregate) bool { return a.bond != nil }
func hasLACP(a *aggregate) bool { return a.lacp != nil }

// findAggregates returns those that are wanted, in order: the one that args names, or else all.
func (s *Switch) findAggregates(kind string, wanted func(*aggregate) bool, args []string) (found []*aggregate, err error) {
	for _, b := range s.bridges {
		for name, a := range b.aggregates {
			if wanted(a) && (len(args) == 0 || args[0] == name) {
				found = append(found, a)
			}
		}
	}
	if len(found) == 0 && len(args) > 0 {
		return nil, fmt.Errorf("%q is not a %s; leave the name out to list them", args[0], kind)
	}
	slices.SortFunc(found, func(a, b *aggregate) int { return cmp.Compare(a.config.Name, b.config.Name) })
	return found, nil
}

func (s *Switch) showAggregates(kind string, wanted func(*aggregate) bool, show func(io.Writer, *aggregate)) func([]string) (string, error) {
	return func(args []string) (string, error) {
		s.credit()
		found, err := s.findAggregates(kind, wanted, args)
		var text strings.Builder
		for _, a := range found {
			show(&text, a)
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

func (s *Switch) listAggregates(kind string, wanted func(*aggregate) bool) func([]string) (any, error) {
	return func(args []string) (any, error) {
		found, err := s.findAggregates(kind, wanted, args)
		var listed []listedAggregate
		for _, a := range found {
			listed = append(listed, a.list())
		}
		return listed, err
	}
}

func (a *aggregate) list() listedAggregate {
	listed := listedAggregate{Name: a.config.Name, LACP: a.lacp.Status().String()}
	for _, p := range a.members {
		member := listedMember{Name: p.config.Name, Enabled: p.pipeline.Live, LACPCurrent: p.lacpCurrent}
		if a.bond != nil {
			m := a.bond.Member(p.config.Name)
			listed.Mode, member.Enabled, member.Active = a.bond.Config().Mode.String(), m.Enabled, m == a.bond.Active()
		}
		if a.lacp != nil {
			member.LACP = new(a.lacp.Member(p.config.Number).Stats)
		}
		listed.Members = append(listed.Members, member)
	}
	return listed
}

func (s *Switch) listBonds(args []string) (string, error) {
	rows, err := s.showAggregates("bond", hasBond, func(w io.Writer, a *aggregate) {
		var names []string
		for _, m := range a.bond.Members() {
			names = append(names, m.Name)
		}
		fmt.Fprintf(w, "%s\t%v\t0\t%s\n", a.config.Name, a.bond.Config().Mode, strings.Join(names, ", "))
	})(args)
	return "bond\ttype\trecircID\tmembers\n" + rows, err
}

// onMember runs a command whose first argument names a bond, and whose last names a member.
func (s *Switch) onMember(run func(*bond.Bond, *bond.Member, []string) (string, error)) func([]string) (string, error) {
	return func(args []string) (string, error) {
		found, err := s.findAggregates("bond", hasBond, args)
		if err != nil {
			return "", err
		}
		a, name := found[0], args[len(args)-1]
		m := a.bond.Member(name)
		if m == nil {
			return "", fmt.Errorf("bond %s has no member %q; bond/show lists them", a.config.Name, name)
		}
		defer s.sync()
		defer a.members[0].bridge.runBond(a)
		return run(a.bond, m, args)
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

// findSessions returns the port with BFD that args names, or else all of them.
func (s *Switch) findSessions(args []string) ([]*port, error) {
	ports := slices.SortedFunc(maps.Keys(s.sessions), func(p, q *port) int { return cmp.Compare(p.config.Name, q.config.Name) })
	if len(args) == 0 {
		return ports, nil
	}
	if ports = slices.DeleteFunc(ports, func(p *port) bool { return p.config.Name != args[0] }); len(ports) == 0 {
		return nil, fmt.Errorf("no interface %q has bfd:enable=true", args[0])
	}
	return ports, nil
}

func (s *Switch) showSessions(args []string) (string, error) {
	ports, err := s.findSessions(args)
	var text strings.Builder
	for _, p := range ports {
		if len(args) == 0 {
			fmt.Fprintf(&text, "---- %s ----\n", p.config.Name)
		}
		p.session.Show(&text, s.now())
	}
	return text.String(), err
}

func (s *Switch) listSessions(args []string) (any, error) {
	ports, err := s.findSessions(args)
	listed := map[string]map[string]string{}
	for _, p := range ports {
		listed[p.config.Name] = p.session.Status().Map()
	}
	return listed, err
}

func (s *Switch) overrideSessions(args []string) (string, error) {
	last := len(args) - 1
	override, known := map[string]bfd.Override{"normal": bfd.NoOverride, "true": bfd.ForceForwarding, "false": bfd.ForceBlocked}[args[last]]
	if !known {
		return "", fmt.Errorf("%q is not one of normal, false and true", args[last])
	}
	ports, err := s.findSessions(args[:last])
	for _, p := range ports {
		p.session.Override = override
		s.runSession(p)
	}
	s.sync()
	return "OK", err
}
