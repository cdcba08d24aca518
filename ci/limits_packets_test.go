package ci

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// limitPackets gives p1 some frames, and returns once they are dealt with.
func limitPackets(s *harness.Switch, first, count int, frame func(int) []byte) {
	const batch = 250
	for end := first + count; first < end; first += batch {
		args := []string{"netdev-dummy/receive", "p1"}
		for i := first; i < min(first+batch, end); i++ {
			args = append(args, hex.EncodeToString(frame(i)))
		}
		s.Appctl(args...)
	}
	s.Appctl("revalidator/wait")
}

func limitFlow(i int) []byte { return harness.UDP{SrcPort: 1 + i}.Frame() }

// limitFirstFragment begins a datagram of its own that never ends.
func limitFirstFragment(id int) []byte {
	frame := harness.UDP{Payload: make([]byte, 1200)}.Frame()
	header := frame[14:34]
	binary.BigEndian.PutUint64(header[4:], uint64(id)<<48|0x2000<<32|64<<24|17<<16)
	sum := 0
	for i := 0; i < len(header); i += 2 {
		sum += int(binary.BigEndian.Uint16(header[i:]))
	}
	binary.BigEndian.PutUint16(header[10:], ^uint16(sum%0xffff))
	return frame
}

// dropsDuring names the reasons for which packets were dropped during a step, as an interface's statistics do.
func dropsDuring(s *harness.Switch, step func()) (reasons string) {
	var before, after struct{ Drops map[string]uint64 }
	read := func(into any) {
		if err := json.Unmarshal([]byte(tool(s.Host, "show --format json", 0)), into); err != nil {
			s.T.Fatal(err)
		}
	}
	read(&before)
	step()
	read(&after)
	for reason := range after.Drops {
		if after.Drops[reason] > before.Drops[reason] {
			reasons += "drop_" + reason + " "
		}
	}
	return reasons
}

// atAndPast checks that nothing is dropped at a limit, and returns what is dropped one past it.
func atAndPast(s *harness.Switch, try func(excess int)) string {
	if reasons := dropsDuring(s, func() { try(0) }); reasons != "" {
		s.T.Errorf("%sat the limit already", reasons)
	}
	return dropsDuring(s, func() { try(1) })
}

// limitPipeline sends one packet through flows of a size.
func limitPipeline(limit int, flows func(size int) []string) func(*harness.Switch) string {
	return func(s *harness.Switch) string {
		return atAndPast(s, func(excess int) {
			s.Ofctl("del-flows", "br0")
			s.AddFlows("br0", flows(limit+excess)...)
			limitPackets(s, 0, 1, limitFlow)
		})
	}
}

// limitStore fills a store with frames.
func limitStore(limit int, command, flow string, frame func(int) []byte) func(*harness.Switch) string {
	return func(s *harness.Switch) string {
		s.Appctl(command, fmt.Sprint(limit))
		s.AddFlows("br0", flow)
		return atAndPast(s, func(excess int) { limitPackets(s, excess*limit, max(1, (1-excess)*limit), frame) })
	}
}

// repeated runs an action count times, in parts of 100 that each cost overhead more of what is counted, and then outputs.
func repeated(action string, count, overhead int) []string {
	const part = 100
	return []string{
		"actions=" + strings.Repeat("resubmit(,1),", count/(part+overhead)) + strings.Repeat(action+",", count%(part+overhead)) + "output:2",
		"table=1,actions=" + strings.Repeat(action+",", part),
	}
}

// chained makes a flow for each of count steps, and one that outputs after the last.
func chained(count int, format string) (flows []string) {
	for i := range count {
		flows = append(flows, fmt.Sprintf(format, i, i+1))
	}
	match, _, _ := strings.Cut(format, "actions=")
	return append(flows, fmt.Sprintf(match+"actions=output:2", count))
}

// The lookup in the first table counts as a lookup and as an action, and so does the last output as an action.
func packetLimits() []limitCase {
	return []limitCase{
		{"depth", "drop_too_deep", limitPipeline(64, func(n int) []string { return chained(n, "reg0=%d,actions=load:%d->reg0[],resubmit(,0)") })},
		{"clones", "drop_too_deep", limitPipeline(256, func(n int) []string {
			nest := func(depth int, inner string) string {
				return strings.Repeat("clone(", depth) + inner + strings.Repeat("),note:00", depth)
			}
			return append(chained(4, "table=%d,actions="+nest(60, "resubmit(,%d)"))[:4], "table=4,actions="+nest(n-4*60, "output:2"))
		})},
		{"lookups", "drop_too_deep", limitPipeline(4096, func(n int) []string { return repeated("resubmit(,2)", n-1, 1) })},
		{"actions-run", "drop_too_many_actions", limitPipeline(200_000, func(n int) []string { return repeated("note:00", n-2, 1) })},
		{"actions-cached", "drop_too_many_actions", limitPipeline(20_000, func(n int) []string { return repeated("output:2", n-1, 0) })},
		{"stack", "drop_too_many_actions", limitPipeline(64<<10/16, func(n int) []string { return repeated("push:xxreg0", n, 0) })},
		{"recirculations", "drop_recirculation_limit", limitPipeline(15, func(n int) []string { return chained(n, "table=%d,ip,actions=ct(table=%d)") })},
		{"conntrack", "drop_conntrack_full", limitStore(1000, "dpctl/ct-set-maxconns", "ip,actions=ct(commit),output:2", limitFlow)},
		{"fragments", "drop_reassembly", limitStore(1000, "dpctl/ipf-set-max-nfrags", "ip,actions=ct(table=1)", limitFirstFragment)},
		{"megaflows", "dpdkswitchd_megaflow_uncached_misses_total", limitMegaflows},
	}
}

// limitMegaflows checks that the packets past the limit are forwarded all the same.
func limitMegaflows(s *harness.Switch) string {
	const limit, sent = 50, 60
	s.Set(fmt.Sprint("flow-limit=", limit))
	var flows []string
	for i := range sent {
		flows = append(flows, fmt.Sprintf("udp,tp_src=%d,actions=output:2", 1+i))
	}
	s.AddFlows("br0", flows...)
	s.Appctl("revalidator/purge")
	uncached := func() string {
		_, page := httpGet(s.Host, "http://"+metricsAddress+"/metrics")
		return regexp.MustCompile(`(?m)^\w+_uncached_misses_total .*`).FindString(page)
	}
	uncachedBefore := uncached()
	_, before := s.Counters("br0", 2)
	limitPackets(s, 0, sent, limitFlow)
	_, after := s.Counters("br0", 2)
	cached := strings.Count(s.Appctl("dpctl/dump-flows"), "actions:")
	if cached > limit || after.Packets-before.Packets != sent || uncached() == uncachedBefore {
		s.T.Errorf("%d megaflows, %d packets sent, and %s", cached, after.Packets-before.Packets, uncached())
	}
	return uncached()
}
