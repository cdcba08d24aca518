package ci

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// model is what a client has been told that the switch holds.
type model map[string]string

// proposal changes a model, and returns the request that asks the switch for that change.
type proposal func(next model) (request func() error)

// churner keeps changing a part of the switch through a stock client.
type churner struct {
	name    string
	gap     time.Duration
	propose proposal
	read    func() (model, error)

	acknowledged                    model
	answered, failed, appliedAnyway int
}

// change makes one request. One that fails must have applied whole or not at all.
func (c *chaos) change(ch *churner, propose proposal) {
	next, outagesBefore := maps.Clone(ch.acknowledged), c.outages.Load()
	err := propose(next)()
	if err == nil {
		ch.acknowledged = next
		ch.answered++
		return
	}
	if outagesBefore%2 == 0 && outagesBefore == c.outages.Load() {
		c.T.Errorf("%s: a request failed for no reason: %v", ch.name, err)
	}
	before, outcomes := ch.acknowledged, []model{ch.acknowledged, next}
	if strings.Contains(err.Error(), "no space left") {
		outcomes = outcomes[:1]
	}
	if failure := ch.settle(outcomes...); failure != nil {
		c.T.Errorf("after %v\n%v", err, failure)
	}
	if ch.failed++; !maps.Equal(before, ch.acknowledged) {
		ch.appliedAnyway++
	}
}

// settle waits until the switch can be read, and checks that it holds one of some models.
func (ch *churner) settle(allowed ...model) error {
	held, err := ch.read()
	for deadline := time.Now().Add(harness.Patience); err != nil; held, err = ch.read() {
		if time.Now().After(deadline) {
			return err
		}
		time.Sleep(ch.gap)
	}
	if !slices.ContainsFunc(allowed, func(m model) bool { return maps.Equal(m, held) }) {
		return fmt.Errorf("%s differ (-acknowledged +held):\n%s", ch.name, cmp.Diff(allowed[0], held))
	}
	ch.acknowledged = held
	return nil
}

// The ports that come and go have the numbers from firstPassing on.
const firstPassing = 20

var passingPorts = []string{
	"type=dummy", "type=internal", "type=tap", "type=dpdkvhostuser", "type=dpdkvhostuser",
	"type=dpdk options:dpdk-devargs=net_null0,no-rx=1", "type=dpdk options:dpdk-devargs=net_null1,no-rx=1",
	"type=vxlan options:remote_ip=192.0.2.1",
}

// flowChurner changes the flows that the traffic meets. Its model maps a flow's match to its actions, as ovs-ofctl shows them.
//
// Table 0 sends each lane through the connection tracker, table 1 diverts some
// of the frames that are not steady, and table 2 delivers the rest.
func (c *chaos) flowChurner(rng *rand.Rand) *churner {
	target, file := "unix:"+c.Path("br0.mgmt"), filepath.Join(c.T.TempDir(), "flows")
	entry := func() string { return fmt.Sprintf("set_field:%#x->reg1,ct(commit,table=1)", 1+rng.IntN(1000)) }
	ch := &churner{name: "flows", gap: 30 * time.Millisecond, acknowledged: model{
		"priority=0": "drop", "table=1, priority=0": "goto_table:2",
		fmt.Sprint("in_port=", guestPort): fmt.Sprint("output:", c.lanes[guestLane].outPort),
	}}
	for _, l := range c.lanes {
		ch.acknowledged[l.entryFlow()], ch.acknowledged[l.exitFlow()] = entry(), fmt.Sprint("output:", l.nextPort)
	}
	for match, actions := range ch.acknowledged {
		c.AddFlows("br0", match+" actions="+actions)
	}
	edit := func(next model) string {
		slot := rng.IntN(2 * variedPorts / 4)
		match := fmt.Sprintf("table=1, priority=%d,udp,tp_src=%#x/0xfffc", 1+slot, firstVariedPort+4*slot%variedPorts)
		onward := fmt.Sprintf("set_field:02:00:00:00:01:%02x->eth_src,goto_table:2", rng.IntN(256))
		switch rng.IntN(6) {
		case 0:
			match = c.lanes[rng.IntN(len(c.lanes))].entryFlow()
			next[match] = entry()
			return "modify_strict " + match + " actions=" + next[match]
		case 1, 2:
			delete(next, match)
			return "delete_strict " + match
		}
		next[match] = []string{onward, onward, "drop", toController, fmt.Sprint("output:", firstPassing+rng.IntN(len(passingPorts)))}[rng.IntN(5)]
		return "add " + match + " actions=" + next[match]
	}
	ch.propose = func(next model) func() error {
		lines, args := []string{edit(next)}, []string{"add-flows", target, file}
		if rng.IntN(2) == 0 {
			for range rng.IntN(12) {
				lines = append(lines, edit(next))
			}
			args = append(args, "--bundle")
		}
		return func() error {
			err := os.WriteFile(file, []byte(strings.Join(lines, "\n")), 0o600)
			if err == nil {
				_, err = c.TryOfctl(args...)
			}
			return err
		}
	}
	ch.read = func() (model, error) {
		dump, err := c.TryOfctl("--no-stats", "dump-flows", target, "cookie=0/-1")
		held := model{}
		for line := range strings.Lines(dump) {
			if match, actions, _ := strings.Cut(strings.TrimSpace(line), " actions="); !strings.HasPrefix(match, "table=9") {
				held[match] = actions
			}
		}
		return held, err
	}
	return ch
}

// databaseChurner adds and removes ports, and notes each transaction's number in
// another row. Its model maps a port's name, and "br0", to their external IDs.
func (c *chaos) databaseChurner(rng *rand.Rand) *churner {
	ch := &churner{name: "database rows", gap: 60 * time.Millisecond, acknowledged: model{"br0": ""}}
	ch.propose = func(next model) func() error {
		return c.portTransaction(next, fmt.Sprintf("%d-%s", rng.Uint32(), strings.Repeat("x", rng.IntN(2000))), rng.Perm(len(passingPorts))[:1+rng.IntN(3)])
	}
	ch.read = func() (model, error) {
		listed, err := c.TryVsctl("--format=csv", "--data=bare", "--no-headings", "--columns=name,external_ids", "list", "Port", "--", "--columns=name,external_ids", "list", "Bridge")
		held := model{}
		for line := range strings.Lines(listed) {
			if name, ids, _ := strings.Cut(strings.TrimSpace(line), ","); name == "br0" || strings.HasPrefix(name, "passing") {
				held[name] = ids
			}
		}
		return held, err
	}
	return ch
}

// portTransaction removes those of some passing ports that exist, and adds the others.
func (c *chaos) portTransaction(next model, mark string, ports []int) func() error {
	// Without --retry, ovs-vsctl waits for ever if the server dies after the commit.
	args := []string{"--retry", "set", "Bridge", "br0", "external_ids:mark=" + mark}
	next["br0"] = "mark=" + mark
	for _, i := range ports {
		name := fmt.Sprint("passing", i)
		if _, exists := next[name]; exists {
			delete(next, name)
			args = append(args, "--", "--if-exists", "del-port", name)
			continue
		}
		next[name] = next["br0"]
		args = append(args, "--", "--may-exist", "add-port", "br0", name, "--", "set", "Port", name, "external_ids:mark="+mark,
			"--", "set", "Interface", name, fmt.Sprint("ofport_request=", firstPassing+i))
		args = append(args, strings.Fields(passingPorts[i])...)
	}
	return func() error {
		_, err := c.TryVsctl(args...)
		return err
	}
}

// portsAmiss compares the ports that work with those that were acknowledged.
func (c *chaos) portsAmiss() (amiss []string) {
	wanted := maps.Clone(c.churners[1].acknowledged)
	for _, i := range snapshotOf(c.Switch).Interfaces {
		if _, known := wanted[i.Name]; i.OFPort == 0 || !known && strings.HasPrefix(i.Name, "passing") {
			amiss = append(amiss, fmt.Sprintf("%s has the number %d, and the error %q", i.Name, i.OFPort, i.Error))
		}
		delete(wanted, i.Name)
	}
	for name := range wanted {
		amiss = append(amiss, name+" is missing")
	}
	return amiss
}

// removePassingPorts needs the churn to be held still.
func (c *chaos) removePassingPorts() {
	c.change(c.churners[1], func(next model) func() error {
		var present []int
		for i := range passingPorts {
			if next[fmt.Sprint("passing", i)] != "" {
				present = append(present, i)
			}
		}
		return c.portTransaction(next, "none", present)
	})
}
