package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/spelling"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

var extraKinds = map[manifest.Extra]extraKind{
	manifest.ConnectionLimits: {"connection limit", parseLimit, readLimits, writeLimit, func(e extra) string { return e.key + "=" + e.value }},
	manifest.StaticAddresses:  {"static address", parseAddress, readAddresses, writeAddress, func(e extra) string { return e.key + portText(e.value) }},
	manifest.PortModes:        {"port mode", parsePortMode, readPortModes, writePortMode, func(e extra) string { return e.value + portText(e.key) }},
	manifest.Fragments:        {"fragment mode", parseFragments, readFragments, writeFragments, func(e extra) string { return e.value }},
}

var plainPort = regexp.MustCompile(`^[\w.-]+$`)

func portText(name string) string {
	if !plainPort.MatchString(name) {
		name = strconv.Quote(name)
	}
	return " port=" + name
}

// cutPort takes port=NAME from the end of a line.
func cutPort(line string, names []string) (rest, name string, err error) {
	rest, name, _ = strings.Cut(line, "port=")
	if plain, err := strconv.Unquote(name); err == nil {
		name = plain
	}
	if !slices.Contains(names, name) {
		slices.Sort(names)
		return "", "", spelling.Unknown(name, "a port here", names)
	}
	return strings.Trim(rest, ", "), name, nil
}

const (
	defaultMaxConnections = "3000000"
	sequenceCheck         = "tcp_sequence_check"
)

var (
	limitLine = regexp.MustCompile(`^(?:(default|maxconns|zone=(?:0|[1-9]\d*)[ ,]+limit)=(0|[1-9]\d*)|(` + sequenceCheck + `)=(on|off))$`)
	zoneLine  = regexp.MustCompile(`(?m)^(?:default limit|zone=(\d+),limit)=(\d+)`)
)

func parseLimit(line string, _ map[string]string) (extra, error) {
	parts := limitLine.FindStringSubmatch(line)
	if parts == nil {
		return extra{}, fmt.Errorf(`%.60q is not a limit; write "zone=Z limit=N", default=N, maxconns=N or %s=off`, line, sequenceCheck)
	}
	e := extra{strings.Join(strings.FieldsFunc(parts[1]+parts[3], func(r rune) bool { return r == ' ' || r == ',' }), " "), parts[2] + parts[4]}
	_, limitErr := strconv.ParseUint(cmp.Or(parts[2], "0"), 10, 32)
	if zone, zoned := zoneOf(e); zoned {
		_, err := strconv.ParseUint(zone, 10, 16)
		limitErr = cmp.Or(limitErr, err)
	}
	if limitErr != nil {
		return e, errors.New("zones go up to 65535, and limits to 4294967295")
	}
	if e.value == limitDefaults[e.key] {
		e.value = ""
	}
	return e, nil
}

var limitDefaults = map[string]string{"default": "0", "maxconns": defaultMaxConnections, sequenceCheck: "on"}

func zoneOf(e extra) (string, bool) {
	return strings.CutPrefix(strings.TrimSuffix(e.key, " limit"), "zone=")
}

func readLimits(ctx context.Context, s *session, _ *ovsdb.Row) (found []extra, err error) {
	limits, err := s.control(ctx, "dpctl/ct-get-limits")
	if err != nil {
		return nil, err
	}
	// A limit that a row sets is that row's.
	stored := map[string]bool{}
	for _, datapath := range s.rows.Rows("Datapath") {
		_, limited := datapath.Int("ct_zone_default_limit")
		stored[""] = stored[""] || limited
		for zone, id := range referents(datapath, manifest.Link{Column: "ct_zones"}) {
			_, limited := s.rows.Row("CT_Zone", id).Int("limit")
			stored[zone] = stored[zone] || limited
		}
	}
	for _, parts := range zoneLine.FindAllStringSubmatch(limits, -1) {
		if e := (extra{"zone=" + parts[1] + " limit", parts[2]}); parts[1] == "" && !stored[""] {
			found = append(found, extra{"default", e.value})
		} else if !stored[parts[1]] {
			found = append(found, e)
		}
	}
	// A kernel's datapath has neither of these.
	if most, err := s.control(ctx, "dpctl/ct-get-maxconns"); err == nil {
		found = append(found, extra{"maxconns", strings.TrimSpace(most)})
	}
	if checking, _ := s.control(ctx, "dpctl/ct-get-tcp-seq-chk"); strings.Contains(checking, "disabled") {
		found = append(found, extra{sequenceCheck, "off"})
	}
	return slices.DeleteFunc(found, func(e extra) bool { return e.value == limitDefaults[e.key] }), ctx.Err()
}

func writeLimit(ctx context.Context, s *session, _ *ovsdb.Row, e extra) error {
	value := cmp.Or(e.value, limitDefaults[e.key])
	words := []string{"dpctl/ct-set-limits", strings.ReplaceAll(e.key, " ", ",") + "=" + value}
	switch zone, zoned := zoneOf(e); {
	case zoned && value == "":
		words = []string{"dpctl/ct-del-limits", "zone=" + zone}
	case e.key == "maxconns":
		words = []string{"dpctl/ct-set-maxconns", value}
	case e.key == sequenceCheck && value == "on":
		words = []string{"dpctl/ct-enable-tcp-seq-chk"}
	case e.key == sequenceCheck:
		words = []string{"dpctl/ct-disable-tcp-seq-chk"}
	}
	_, err := s.control(ctx, words[0], words[1:]...)
	return err
}

var addressLine = regexp.MustCompile(`^([^ ,]+)(?:[ ,]+vlan=(0|[1-9]\d{0,3}))?$`)

func addressKey(mac, vlan string) string { return mac + " vlan=" + vlan }

func parseAddress(line string, ports map[string]string) (extra, error) {
	const form, mostVLANs = `write a unicast address as in "02:00:00:00:00:01 vlan=5 port=eth0"`, 4095
	if !strings.Contains(line, "port=") {
		return extra{}, errors.New(form)
	}
	rest, port, err := cutPort(line, slices.Collect(maps.Values(ports)))
	parts := addressLine.FindStringSubmatch(rest)
	if err != nil || parts == nil {
		return extra{}, cmp.Or(err, errors.New(form))
	}
	vlan, _ := strconv.Atoi(parts[2])
	mac, err := net.ParseMAC(parts[1])
	if err != nil || len(mac) != 6 || mac[0]&1 != 0 || vlan > mostVLANs {
		return extra{}, fmt.Errorf("%s, with a VLAN of at most %d", form, mostVLANs)
	}
	return extra{addressKey(mac.String(), strconv.Itoa(vlan)), port}, nil
}

// station is an entry of a bridge's table of addresses.
type station struct{ port, vlan, mac, age string }

func (s *session) stations(ctx context.Context, bridge *ovsdb.Row) (all []station, err error) {
	ports := map[string]string{}
	for _, port := range s.children(bridge, manifest.PortTable) {
		for _, device := range s.children(port, manifest.InterfaceTable) {
			number, _ := portNumber(device)
			ports[number.String()] = nameOf(port)
		}
	}
	table, err := s.control(ctx, "fdb/show", nameOf(bridge))
	for line := range strings.Lines(table) {
		if words := strings.Fields(line); len(words) == 4 && words[0] != "port" {
			all = append(all, station{cmp.Or(ports[words[0]], words[0]), words[1], words[2], words[3]})
		}
	}
	return all, err
}

func readAddresses(ctx context.Context, s *session, bridge *ovsdb.Row) (found []extra, err error) {
	stations, err := s.stations(ctx, bridge)
	for _, e := range stations {
		if e.age == "static" {
			found = append(found, extra{addressKey(e.mac, e.vlan), e.port})
		}
	}
	return found, err
}

func writeAddress(ctx context.Context, s *session, bridge *ovsdb.Row, e extra) (err error) {
	if mac, vlan, _ := strings.Cut(e.key, " vlan="); e.value == "" {
		_, err = s.control(ctx, "fdb/del", nameOf(bridge), vlan, mac)
	} else {
		_, err = s.control(ctx, "fdb/add", nameOf(bridge), e.value, vlan, mac)
	}
	return err
}

// portModes are the words of "ovs-ofctl mod-port", in the order of their bits.
var portModes = []string{"down", "no-stp", "no-receive", "no-receive-stp", "no-flood", "no-forward", "no-packet-in"}

func modeWords(config openflow.PortConfig) string {
	var words []string
	for i, word := range portModes {
		if config>>i&1 != 0 {
			words = append(words, word)
		}
	}
	return strings.Join(words, " ")
}

func modeBits(words string) (config openflow.PortConfig, err error) {
	for word := range strings.FieldsSeq(strings.ReplaceAll(words, ",", " ")) {
		i := slices.Index(portModes, strings.ToLower(word))
		if i < 0 {
			return 0, spelling.Unknown(word, "a mode of a port", portModes)
		}
		config |= 1 << i
	}
	return config, nil
}

func parsePortMode(line string, ports map[string]string) (extra, error) {
	if !strings.Contains(line, "port=") {
		return extra{}, errors.New(`write the modes and then the port, as in "no-flood port=eth0"`)
	}
	words, name, err := cutPort(line, slices.Collect(maps.Keys(ports)))
	config, modeErr := modeBits(words)
	return extra{name, modeWords(config)}, cmp.Or(err, modeErr)
}

// ownModes leaves out being down where that is the state of a kernel device, which the host sets.
func (s *session) ownModes(bridge *ovsdb.Row) map[string]openflow.PortConfig {
	modes := map[string]openflow.PortConfig{}
	for _, device := range s.interfaces(bridge) {
		if modes[nameOf(device)] = 1<<len(portModes) - 1; slices.Contains([]string{"", "system", "internal", "tap"}, device.Text("type")) {
			modes[nameOf(device)] &^= openflow.PortDown
		}
	}
	return modes
}

func readPortModes(ctx context.Context, s *session, bridge *ovsdb.Row) (found []extra, err error) {
	descs, err := s.portDescs(ctx, bridge)
	for name, own := range s.ownModes(bridge) {
		if words := modeWords(descs[name].Config & own); words != "" {
			found = append(found, extra{name, words})
		}
	}
	return found, err
}

func writePortMode(ctx context.Context, s *session, bridge *ovsdb.Row, e extra) error {
	descs, err := s.portDescs(ctx, bridge)
	if err != nil {
		return err
	}
	desc := descs[e.key]
	config, _ := modeBits(e.value)
	return tell(ctx, s, bridge, &openflow.PortMod{Port: desc.Port, MAC: desc.MAC, Config: config, Mask: config | desc.Config&s.ownModes(bridge)[e.key]})
}

// fragmentModes are the words of "ovs-ofctl set-frags".
var fragmentModes = []string{"normal", "drop", "reassemble", "nx-match"}

func parseFragments(line string, _ map[string]string) (extra, error) {
	switch line = strings.ToLower(line); line {
	case "normal":
		return extra{}, nil
	case "drop", "nx-match":
		return extra{value: line}, nil
	}
	return extra{}, fmt.Errorf("%s cannot be %.60q; use normal, drop or nx-match", manifest.Fragments, line)
}

func readFragments(ctx context.Context, s *session, bridge *ovsdb.Row) (found []extra, err error) {
	err = ask(ctx, s, bridge, &openflow.GetConfigRequest{}, func(r *openflow.GetConfigReply) {
		if r.Frag != openflow.FragNormal {
			found = []extra{{value: fragmentModes[r.Frag]}}
		}
	})
	return found, err
}

func writeFragments(ctx context.Context, s *session, bridge *ovsdb.Row, e extra) error {
	return tell(ctx, s, bridge, &openflow.SetConfig{Frag: openflow.FragMode(max(slices.Index(fragmentModes, e.value), 0))})
}
