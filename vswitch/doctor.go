package vswitch

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch/doctor"
)

var pciAddress = regexp.MustCompile(`^(?i)([0-9a-f]{4,8}:)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])(,|$)`)

// examine serves switch/doctor.
func (s *Switch) examine([]string) (fmt.Stringer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	host, err := s.describeHost()
	if err != nil {
		return nil, err
	}
	r := new(doctor.Report)
	explained := host.Check(r)
	s.snapshot.examineSettings(r)
	s.examineFlowSources(r)
	s.examineSampling(r)
	for _, name := range inNaturalOrder(s.interfaces) {
		if examineNIC(r, s.interfaces[name]); !slices.Contains(explained, name) {
			s.examineInterface(r, s.interfaces[name])
		}
	}
	for _, name := range inNaturalOrder(s.bridges) {
		examineBridge(r, s.bridges[name])
	}
	return r, nil
}

func (s *Switch) describeHost() (*doctor.Host, error) {
	host := &doctor.Host{Sysfs: hugepages.System}
	for _, name := range inNaturalOrder(s.interfaces) {
		i := s.interfaces[name]
		host.UsesDPDK = host.UsesDPDK || i.device.Type.NeedsDPDK()
		if parts := pciAddress.FindStringSubmatch(strings.ToLower(i.device.Devargs)); parts != nil {
			host.NICs = append(host.NICs, doctor.NIC{Interface: name, Address: cmp.Or(parts[1], "0000:") + parts[2], Works: i.failure == nil})
		}
	}
	workers, err := s.Forwarder.Workers()
	for _, w := range workers {
		if w.IsPMD() {
			host.PMDs = append(host.PMDs, w.Core)
		}
	}
	slices.Sort(host.PMDs)
	return host, err
}

// vsctl returns an ovs-vsctl command that edits a row.
func vsctl(verb string, r row, args ...string) string {
	record := idOf(r).String()
	if tableOf(r) == switchTable {
		record = "."
	} else if table := tableOf(r); table == bridgeTable || table == portTable || table == interfaceTable {
		record = nameOf(r)
	}
	return doctor.Command(append([]string{"ovs-vsctl", verb, tableOf(r), record}, args...)...)
}

var plainAtom = regexp.MustCompile(`^[A-Za-z0-9_][\w.-]*$`)

// atom quotes a string as ovs-vsctl needs it.
func atom(text string) string {
	if plainAtom.MatchString(text) {
		return text
	}
	quoted, _ := json.Marshal(text, jsontext.AllowInvalidUTF8(true)) // a string cannot fail
	return string(quoted)
}

// fixKey returns the command that removes a key, or that corrects its spelling.
func fixKey(r row, column keyedColumn, key, value string) string {
	rules := keyRules[column]
	remove := vsctl("remove", r, column.name, atom(key))
	meant := nearest(key, slices.Sorted(maps.Keys(rules)))
	if _, known := rules[key]; known || meant == "" {
		return remove
	}
	if _, verdict := judge(rules, r.Text("type"), meant, value); verdict != "" {
		return remove
	}
	return remove + " && " + vsctl("set", r, column.name+":"+meant+"="+atom(value))
}

// fixColumn returns the command that gives a column its default.
func fixColumn(r row, column string) string {
	if len(ovsdb.Keys[bool](r.Get(column))) > 0 {
		return vsctl("set", r, column+"=false")
	}
	return vsctl("clear", r, column)
}

func (s *snapshot) examineSettings(r *doctor.Report) {
	var findings []finding
	for _, row := range s.rows {
		findings = append(findings, audit(ovsdb.Change{New: row})...)
	}
	slices.SortFunc(findings, func(a, b finding) int { return strings.Compare(a.text, b.text) })
	for _, f := range findings {
		severity := doctor.Problem
		if f.harmless {
			severity = doctor.Advice
		}
		r.Add(severity, f.fix, "%s", f.text)
	}
}

func (s *Switch) examineInterface(r *doctor.Report, i *iface) {
	problem := func(fix, format string, args ...any) {
		r.Add(doctor.Problem, fix, "Interface %q: %s", i.name, fmt.Sprintf(format, args...))
	}
	remove := doctor.Command("ovs-vsctl", "del-port", i.bridge, cmp.Or(nameOf(i.portRow), i.name))
	if i.portRow.Get("interfaces").Len() > 1 {
		remove = doctor.Command("ovs-vsctl", "del-bond-iface", i.name)
	}
	orRemove := remove + "  # if it is not needed"
	if i.failure != nil {
		problem(orRemove, "it cannot be opened: %v", i.failure)
		return
	}
	link, peer := i.owner.openflow.LinkStatus(i.ofport), keyPeer.of(i.row)
	switch {
	case i.kind == patchType && s.interfaces[peer] == nil:
		problem(doctor.Command("ovs-vsctl", "add-port", "BRIDGE", peer, "--", "set", "Interface", peer, "type=patch", "options:peer="+atom(i.name)),
			"its peer %q does not exist", peer)
	case i.kind == patchType && (s.interfaces[peer].kind != patchType || keyPeer.of(s.interfaces[peer].row) != i.name):
		problem(vsctl("set", s.interfaces[peer].row, "type=patch", "options:peer="+atom(i.name)), "its peer %q does not name it back", peer)
	case link.Tunnel.Problem != "":
		problem(fixTunnel(i, link.Tunnel), "%s", link.Tunnel.Problem)
	case !i.status.AdminUp && !i.isLocal(): // a bridge's own port is down unless the host uses it
		problem(bringUp(i), "it is down")
	case !i.status.LinkUp && !i.isLocal():
		problem(orRemove, "it has no link; check its cable, or start its guest")
	case link.LACP && !link.LACPCurrent:
		problem(vsctl("set", i.portRow, "lacp=off", "bond_mode=active-backup")+"  # or turn LACP on at the far end", "it hears no LACP partner")
	case link.BFD != nil && !link.BFD.Forwarding:
		problem(vsctl("set", i.row, "bfd:enable=false")+"  # or turn BFD on at the far end", "its BFD session is %v (%v)", link.BFD.State, link.BFD.Diagnostic)
	case i.refusal != nil:
		problem(vsctl("clear", i.row, "mtu_request")+"  # or undo the change that was refused", "it keeps its earlier settings: %v", i.refusal)
	}
}

func fixTunnel(i *iface, status ofproto.TunnelStatus) string {
	switch status.Fault {
	case ofproto.NoRoute:
		return "ip address add ADDRESS/LENGTH dev UNDERLAY && ip link set UNDERLAY up"
	case ofproto.NotABridge:
		return bridgeUnderlay(status.Egress)
	case ofproto.NoSocket:
		return "ss --udp --all --numeric --processes; ip -details link show  # show what has the port"
	case ofproto.ForeignSource:
		return vsctl("remove", i.row, "options", "local_ip")
	}
	return doctor.Command("dpdkswitchd", "capture", "-i", status.Egress, "arp or icmp6") + "  # shows whether answers reach the host"
}

// bridgeUnderlay returns the command that puts a bridge between the host and the device that carries its tunnels.
func bridgeUnderlay(device string) string {
	return doctor.Command("ovs-vsctl", "add-br", "br-phy", "--", "--if-exists", "del-port", device, "--", "add-port", "br-phy", device) +
		" && " + doctor.Command("ip", "address", "flush", "dev", device) + " && ip address add ADDRESS/LENGTH dev br-phy && ip link set br-phy up"
}

func ofctl(b *bridge, args ...string) string {
	words := []string{"ovs-ofctl"}
	if protocols := b.row.Texts("protocols"); len(protocols) > 0 {
		words = append(words, "-O", strings.Join(protocols, ","))
	}
	return doctor.Command(append(append(words, args[0], b.name), args[1:]...)...)
}

func bringUp(i *iface) string {
	if i.status.IfIndex != 0 && i.device.Type.InKernel() {
		return doctor.Command("ip", "link", "set", "dev", i.name, "up")
	}
	return ofctl(i.owner, "mod-port", portWord(i.ofport), "up")
}

func portWord(number uint16) string {
	if number == ofproto.LocalPort {
		return "LOCAL"
	}
	return strconv.Itoa(int(number))
}

func examineBridge(r *doctor.Report, b *bridge) {
	if b.openflow == nil {
		r.Add(doctor.Problem, doctor.Command("ovs-vsctl", "del-br", b.name), "Bridge %q does not work: %v", b.name, b.problem)
		return
	}
	examineRefusals(r, b)
	for _, end := range b.openflow.DeadEnds() {
		port, fate := portWord(end.Port), "does not exist"
		fix := func(removal string) string { return removal }
		if i := b.interfaces[end.Name]; i != nil {
			if fate = fmt.Sprintf("is %q and has no link", i.name); !i.status.AdminUp {
				fate, fix = fmt.Sprintf("is %q and is down", i.name), func(string) string { return bringUp(i) }
			}
		}
		if end.Flows > 0 {
			r.Add(doctor.Problem, fix(ofctl(b, "del-flows", "out_port="+port)), "Bridge %q: port %s %s, but %d of its flows send to it", b.name, port, fate, end.Flows)
		}
		for _, id := range end.Groups {
			r.Add(doctor.Problem, fix(ofctl(b, "del-groups", fmt.Sprint("group_id=", id))), "Bridge %q: port %s %s, but group %d sends to it", b.name, port, fate, id)
		}
	}
}
