package ci

import (
	"encoding/binary"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/corpus"
)

// prerequisiteMatches meet each prerequisite, and just miss it.
var prerequisiteMatches = strings.Fields(`in_port=1 dl_vlan=5 dl_vlan=0xffff dl_type=0x88cc arp rarp mpls mplsm ip ipv6 tcp tcp6 udp udp6
	sctp sctp6 icmp icmp6 ip,nw_proto=58 ipv6,nw_proto=1 icmp6,icmp_type=135 icmp6,icmp_type=136 icmp6,icmp_type=135,icmp_code=1
	tcp,ip_frag=first tcp,ip_frag=later udp6,ip_frag=later icmp,ip_frag=later icmp6,ip_frag=later
	ct_state=+trk ct_state=+est+trk ct_state=+trk-inv ct_state=+snat ip,ct_state=+inv+trk ip,ct_state=+new ipv6,ct_state=+rel`)

var (
	// Outside ct, these would change no connection.
	refusedOnlyHere = regexp.MustCompile(`actions=(pop:|check_pkt_larger.*)NXM_NX_CT_(MARK|LABEL)`)
	// Later actions may give the packet what its action set needs. The other two are not about prerequisites.
	takenOnlyHere = regexp.MustCompile(`write_actions|set_field:0->in_port_oxm|packet_type=0`)
)

// trial is a flow mod that a switch may or may not take.
type trial struct {
	text    string
	message []byte
}

// trialFields returns every field that has a name on the wire, with one of each family.
func trialFields() (fields []flow.FieldID) {
	for id := range flow.NumFields {
		name := id.String()
		if family := strings.TrimRight(name, "0123456789"); id.Field().Codes != nil && (family == name || name == family+"0") {
			fields = append(fields, id)
		}
	}
	return fields
}

// trialActions returns each action of the corpus, and every field in each place where an action can name one.
func trialActions(t *testing.T, syntax openflow.Syntax, version string) (lists [][]openflow.Action) {
	seen := map[string]bool{}
	add := func(list ...openflow.Action) {
		if text := syntax.FormatActions(list); !seen[text] {
			seen[text], lists = true, append(lists, list)
		}
	}
	for _, line := range corpus.Flows(version) {
		fm, err := syntax.ParseFlow(line)
		if err != nil {
			t.Fatal(err)
		}
		for _, action := range fm.Actions {
			add(action)
		}
		add(fm.Actions...)
	}
	bit := flow.Subfield{Field: flow.FieldReg0 + 1, Bits: 1}
	for _, id := range trialFields() {
		s := flow.Subfield{Field: id, Bits: 1}
		add(&openflow.Move{Src: s, Dst: bit})
		add(&openflow.Move{Src: bit, Dst: s})
		add(&openflow.SetField{Field: id, Value: make([]byte, id.Size(syntax.TLV))})
		add(&openflow.StackPush{Src: s})
		add(&openflow.StackPop{Dst: s})
		add(&openflow.OutputReg{Src: s})
		add(&openflow.CheckPktLarger{Dst: s})
		if id != flow.FieldActsetOutput { // which has no short header before 1.5
			add(&openflow.Learn{Table: 1, Specs: []openflow.LearnSpec{{Src: s, Dst: bit}}})
			add(&openflow.Learn{Table: 1, Specs: []openflow.LearnSpec{{Src: bit, Dst: s}}})
		}
		add(&openflow.WriteActions{Actions: []openflow.Action{&openflow.Move{Src: s, Dst: bit}}})
	}
	return lists
}

// withField appends a field, as zero, to the match of a flow mod that has no actions.
func withField(message []byte, version openflow.Version, code *flow.Code, size int) []byte {
	lengthAt, begin := 50, 48
	if version == openflow.V10 {
		lengthAt, begin = 40, 48
	}
	entry := []byte{byte(code.Class >> 8), byte(code.Class), code.Number << 1, byte(size)}
	if code.Class == flow.ClassExperimenter {
		entry[3] += 4
		entry = binary.BigEndian.AppendUint32(entry, code.Experimenter)
	}
	message = slices.Concat(message[:begin+int(binary.BigEndian.Uint16(message[lengthAt:]))], entry, make([]byte, size))
	binary.BigEndian.PutUint16(message[lengthAt:], uint16(len(message)-begin))
	message = append(message, make([]byte, -len(message)&7)...)
	binary.BigEndian.PutUint16(message[2:], uint16(len(message)))
	return message
}

func prerequisiteTrials(t *testing.T, codec *openflow.Codec, version string) (trials []trial) {
	syntax := openflow.Syntax{TLV: codec.TLV}
	lists := trialActions(t, syntax, version)
	for _, match := range prerequisiteMatches {
		fm, err := syntax.ParseFlow(match + ",actions=drop")
		if err != nil {
			t.Fatal(err)
		}
		for _, id := range trialFields() {
			if !fm.Match.Has(id) {
				message := codec.Append(nil, uint32(len(trials)), fm)
				trials = append(trials, trial{fmt.Sprintf("%s,%v=0", match, id), withField(message, codec.Version, id.Code(uint8(codec.Version)), id.Size(codec.TLV))})
			}
		}
		for _, fm.Actions = range lists {
			trials = append(trials, trial{match + " actions=" + syntax.FormatActions(fm.Actions), codec.Append(nil, uint32(len(trials)), fm)})
		}
	}
	return trials
}

// refusedTrials sends the trials, and marks those that are answered with an error.
func refusedTrials(s *harness.Switch, codec *openflow.Codec, trials []trial) []bool {
	p := awaitGreeting(s, "br0.mgmt")
	all := codec.Append(nil, 0, &openflow.Hello{Versions: 1 << codec.Version})
	for _, trial := range trials {
		all = append(all, trial.message...)
	}
	go p.Write(codec.Append(all, uint32(len(trials)), &openflow.BarrierRequest{})) //nolint:errcheck // a failure ends the reading
	refused := make([]bool, len(trials))
	for header := make([]byte, openflow.HeaderLen); ; {
		err := p.SetReadDeadline(time.Now().Add(time.Minute))
		if err == nil {
			_, err = io.ReadFull(p, header)
		}
		if err == nil {
			_, err = io.CopyN(io.Discard, p, int64(openflow.MessageLen(header)-len(header)))
		}
		switch xid := int(openflow.XID(header)); {
		case err != nil:
			s.T.Fatal(err)
		case xid == len(trials):
			return refused
		case header[1] == ofError:
			refused[xid] = true
		}
	}
}

func TestPrerequisitesAreThoseOfOVS(t *testing.T) {
	t.Parallel()
	tw := startTwins(t)
	tw.load("13", "add-groups", []string{"group_id=1,type=all", "group_id=2,type=all"})
	tw.same("13", "add-meter", "br0", "meter=1,kbps,band=type=drop,rate=100")
	tw.same("13", "add-tlv-map", "br0", "{class=1,type=2,len=4}->tun_metadata0,{class=3,type=4,len=12}->tun_metadata1")
	tw.stock.Appctl("vlog/set", "off")
	tlv, _ := (&openflow.TLVTableMod{TLVs: []flow.TLV{{Class: 1, Type: 2, Len: 4}, {Class: 3, Type: 4, Len: 12, Index: 1}}}).Apply(nil)
	for name, version := range map[string]openflow.Version{"10": openflow.V10, "15": openflow.V15} {
		codec := &openflow.Codec{Version: version, TLV: tlv}
		trials := prerequisiteTrials(t, codec, name)
		ours, stock := refusedTrials(tw.ours, codec, trials), refusedTrials(tw.stock, codec, trials)
		taken := 0
		for i, trial := range trials {
			if ours[i] && !stock[i] && !refusedOnlyHere.MatchString(trial.text) || !ours[i] && stock[i] && !takenOnlyHere.MatchString(trial.text) {
				t.Errorf("%v: refused by us: %v, by the stock switch: %v: %s", version, ours[i], stock[i], trial.text)
			} else if !ours[i] {
				taken++
			}
		}
		if t.Logf("%v: both take %d of %d", version, taken, len(trials)); taken < len(trials)/4 || taken > len(trials)*3/4 {
			t.Error("the trials do not tell much")
		}
	}
}
