package ci

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// fault is something that goes wrong. When cause returns, it is over.
type fault struct {
	name   string
	cause  func(*chaos)
	outage bool // clients' requests may fail meanwhile
	loses  loss
}

// loss is what a fault may lose without a named drop. From losesGuestFrames on, each includes those before it.
type loss int

const (
	losesNothing     loss = iota
	takesStrays           // nothing, but net_af_packet takes the frames of every device for a moment as it opens
	losesGuestFrames      // that were in the guest's rings
	losesFrames           // that were under way, or came while there was no forwarder
	losesCounters         // as no process is left to keep them
)

var mildFaults = []fault{
	{name: "a guest is killed", cause: (*chaos).killGuest, loses: losesGuestFrames},
	{name: "a guest stalls", cause: func(c *chaos) { c.stall(c.guest) }},
	{name: "control stalls", cause: func(c *chaos) { c.stall(c.Daemon) }},
	{name: "controllers come, stall and are killed", cause: (*chaos).cycleControllers},
	{name: "PMDs come and go", cause: (*chaos).cyclePMDs},
	{name: "the mempool is exhausted", cause: (*chaos).exhaustPool},
	{name: "the disk is full", cause: func(c *chaos) { c.onFullDisk(c.dwell) }, outage: true},
}

var lethalFaults = []fault{
	{name: "control restarts", cause: func(c *chaos) { c.Run(harness.Binary(c.T), "restart") }, outage: true},
	{name: "the switch is upgraded", cause: func(c *chaos) { c.handOver(c.Upgrade) }, outage: true, loses: takesStrays},
	{name: "the EAL settings change", cause: func(c *chaos) { c.handOver(func() { changeEAL(c.Switch) }) }, loses: takesStrays},
	{name: "control is killed", cause: (*chaos).killControl, outage: true},
	{name: "control is killed on a full disk", cause: func(c *chaos) { c.onFullDisk(c.killControl) }, outage: true},
	{name: "the forwarder is killed", cause: func(c *chaos) { c.killForwarder(replaceForwarder) }, loses: losesFrames},
	{name: "both are killed", cause: func(c *chaos) { c.killForwarder(crashBothAndRestart) }, outage: true, loses: losesCounters},
}

func (c *chaos) killControl() {
	c.Daemon.Kill()
	c.dwell()
	c.Launch()
}

// killForwarder silences the DPDK lane meanwhile. As net_af_packet opens, it takes the
// frames of every device for a moment. The flows drop other lanes', but its own would come twice.
func (c *chaos) killForwarder(killAndReplace func(*harness.Switch)) {
	func() {
		c.lanes[dpdkLane].sending.Lock()
		defer c.lanes[dpdkLane].sending.Unlock()
		killAndReplace(c.Switch)
	}()
	c.awaitLanes()
}

// handOver empties the DPDK lane first, whose devices are closed and opened again. The others go on.
func (c *chaos) handOver(cause func()) {
	l := c.lanes[dpdkLane]
	l.paused.Store(true)
	defer l.paused.Store(false)
	c.Appctl("revalidator/wait")
	l.drain()
	expectHandover(c.Switch, cause)
}

func (c *chaos) stall(p *harness.Process) {
	p.Signal(syscall.SIGSTOP)
	defer p.Signal(syscall.SIGCONT)
	c.dwell()
	c.dwell()
}

// startGuest starts one with a single queue. Each PMD sends on a queue of its own where
// there are more, and a slow guest would then reorder a flow that changes its PMD.
func (c *chaos) startGuest() {
	c.guest = startGuest(c.neighbours, 1, "server=1,path="+c.Path("vm"))
	c.awaitLanes()
}

func (c *chaos) killGuest() {
	c.guest.Kill()
	c.WaitFor("Interface", "vm", "link_state", "down")
	if err := os.Remove(c.Path("vm")); err != nil {
		c.T.Fatal(err)
	}
	c.startGuest()
}

// toController gives frames an address that the controller does not flood, which would copy them.
const toController = "set_field:01:80:c2:00:00:0e->eth_dst,CONTROLLER:128"

func (c *chaos) startController() {
	c.controller = c.neighbours.Start("ovs-testcontroller", "--noflow", "-O", "OpenFlow10", "punix:"+c.Path("controller"))
}

func (c *chaos) awaitController(connected bool) {
	harness.Eventually(c.T, fmt.Sprint("the controller's connection to be ", connected), func() bool {
		for _, known := range snapshotOf(c.Switch).SlowPath.Bridges[0].Controllers {
			if strings.HasPrefix(known.Target, "unix:") {
				return known.Connected == connected
			}
		}
		return false
	})
}

func (c *chaos) cycleControllers() {
	c.awaitController(true)
	watchers := []*harness.Process{
		c.neighbours.Start("ovs-ofctl", "monitor", "unix:"+c.Path("br0.mgmt"), "128", "watch:"),
		c.neighbours.Start("ovsdb-client", "monitor", "unix:"+c.Path("db.sock"), "ALL"),
	}
	watchers[0].WaitForLog("FLOW_MONITOR")
	watchers[1].WaitForLog("initial")
	c.Ofctl("packet-out", "br0", fmt.Sprintf("in_port=controller packet=%x actions=LOCAL", harness.UDP{}.Frame()))
	all := append(watchers, c.controller) //nolint:gocritic // watchers is not used again
	c.stall(all[c.rng.IntN(len(all))])
	for _, p := range all {
		p.Kill()
	}
	c.awaitController(false)
	c.startController()
}

func (c *chaos) cyclePMDs() {
	for _, mask := range []string{"3", []string{"1", "2"}[c.rng.IntN(2)]} {
		c.Set("pmd-cpu-mask=" + mask)
		c.dwell()
	}
}

// onFullDisk also checks that a commit which does not fit is refused, with the cause.
func (c *chaos) onFullDisk(meanwhile func()) {
	c.FillDisk()
	defer c.FreeDisk()
	c.AddFlows("br0", "table=9,actions=note:"+strings.Repeat("01", 5000)) // more than the journal's last block holds
	c.Ofctl("del-flows", "br0", "table=9")
	c.FillDisk()
	_, err := c.TryVsctl("set", "Bridge", "br0", "external_ids:refused="+strings.Repeat("x", 100_000))
	if err == nil || !strings.Contains(err.Error(), "no space left") {
		c.T.Fatalf("a commit on a full disk gave: %v", err)
	}
	meanwhile()
}

// exhaustPool has net_ring ports hoard the buffers: each returns what it is sent, and is sent it again.
func (c *chaos) exhaustPool() {
	const firstRing, perRing = 100, 1000
	largest := slices.MaxFunc(snapshotOf(c.Switch).Pools, func(a, b datapath.PoolStatus) int { return a.Buffers - b.Buffers })
	rings := largest.Buffers/perRing + 1
	var add, remove, flows []string
	for i := range rings {
		name, port := fmt.Sprint("ring", i), firstRing+i
		add = append(add, "--", "add-port", "br0", name, "--", "set", "Interface", name, "type=dpdk",
			"options:dpdk-devargs=net_"+name, "options:n_rxq_desc=32", fmt.Sprint("ofport_request=", port))
		remove = append(remove, "--", "del-port", name)
		flows = append(flows, fmt.Sprintf("cookie=1,in_port=%d,udp,tp_dst=%d,actions=%[2]d", hoardPort, port), fmt.Sprintf("cookie=1,in_port=%d,actions=in_port", port))
	}
	c.Vsctl(add...)
	c.AddFlows("br0", flows...)
	starved := func() uint64 { return snapshotOf(c.Switch).Drops[datapath.DropNoTxBuffer.String()] }
	turn, before := 0, starved()
	harness.Eventually(c.T, "a pool to run out", func() bool {
		for range 8 {
			c.books.hoard.Send(slices.Repeat([][]byte{harness.UDP{DstPort: firstRing + turn%rings}.Frame()}, perRing/2)...)
			turn++
		}
		return starved() > before
	})
	c.dwell()
	c.Ofctl("del-flows", "br0", "cookie=1/-1")
	harness.Eventually(c.T, "the rings to drain", func() bool {
		for _, i := range snapshotOf(c.Switch).Interfaces {
			if strings.HasPrefix(i.Name, "ring") && i.RxPackets != i.TxPackets {
				return false
			}
		}
		return true
	})
	c.Vsctl(remove...)
}
