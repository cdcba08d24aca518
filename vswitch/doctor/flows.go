package doctor

import (
	"cmp"
	"context"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/client"
)

// maxCauses bounds the findings about one bridge's flows.
const maxCauses = 10

// CheckFlows reads a bridge of the Open vSwitch that runs in runDir, and reports
// what this switch could not take over. It returns whether any flow tracks connections.
func CheckFlows(ctx context.Context, r *Report, runDir, bridge string) (tracks bool) {
	conn, err := client.Dial(ctx, "unix:"+filepath.Join(runDir, bridge+".mgmt"), nil)
	if err == nil {
		defer conn.Close()
		err = client.Request(ctx, conn, &openflow.TLVTableRequest{}, func(m *openflow.TLVTableReply) { conn.Codec.TLV = m.Map })
	}
	if err != nil {
		r.Add(Problem, Command("ovs-vsctl", "add", "Bridge", bridge, "protocols", "OpenFlow13"),
			"Bridge %q: its flows can be neither checked nor exported: %v", bridge, err)
		return false
	}
	// A flow that the codec lacks words for can only be shown in the peer's own.
	dump, err := unixctl.Client{RunDir: runDir}.Text(ctx, "bridge/dump-flows", bridge)
	if err != nil {
		r.Add(Problem, Command("ovs-appctl", "bridge/dump-flows", bridge)+"  # must work", "Bridge %q: its flows cannot be checked: %v", bridge, err)
	}
	checkDump(r, openflow.Syntax{TLV: conn.Codec.TLV}, bridge, dump)
	if err := client.Request[openflow.GroupDescReply](ctx, conn, &openflow.GroupDescRequest{ID: openflow.GroupAll}, nil); err != nil {
		r.Add(Problem, dumpCommand("dump-groups", bridge), "Bridge %q: a group would be refused: %v", bridge, err)
	}
	if err := client.Request[openflow.MeterConfigReply](ctx, conn, &openflow.MeterConfigRequest{ID: openflow.MeterAll}, nil); err != nil {
		r.Add(Problem, dumpCommand("dump-meters", bridge), "Bridge %q: a meter would be refused: %v", bridge, err)
	}
	return ctAction.MatchString(dump)
}

func dumpCommand(verb, bridge string) string {
	return Command("ovs-ofctl", "-O", versions, verb, bridge) + "  # then have their source do without that feature"
}

const (
	versions    = "OpenFlow13,OpenFlow14,OpenFlow15"
	hiddenTable = "254"
)

var (
	dumpedFlow = regexp.MustCompile(`(?m)^.*?(?:table_id=(\d+), )?duration=.*, n_bytes=\d+, (.*)$`)
	// Open vSwitch keeps in-band flows for itself, above every priority of OpenFlow.
	inBand   = regexp.MustCompile(`^priority=\d{6}`)
	ctAction = regexp.MustCompile(`[=,(]ct\(`)
)

// checkDump counts the flows that would be refused, and shows one for each cause.
func checkDump(r *Report, syntax openflow.Syntax, bridge, dump string) {
	refused, causes := 0, map[string]bool{}
	for _, parts := range dumpedFlow.FindAllStringSubmatch(dump, -1) {
		table := cmp.Or(parts[1], "0")
		text := "table=" + table + "," + parts[2]
		_, err := syntax.ParseFlow(text)
		if err == nil || table == hiddenTable || inBand.MatchString(parts[2]) {
			continue
		}
		if refused++; !causes[err.Error()] && len(causes) < maxCauses {
			causes[err.Error()] = true
			match, _, _ := strings.Cut(text, ",actions=")
			r.Add(Problem, Command("ovs-ofctl", "-O", versions, "--strict", "del-flows", bridge, match)+"  # if it is not needed",
				"Bridge %q: the flow %.300q would be refused: %v", bridge, text, err)
		}
	}
	if refused > len(causes) {
		r.Add(Problem, dumpCommand("dump-flows", bridge), "Bridge %q: %d of its flows would be refused in all", bridge, refused)
	}
}
