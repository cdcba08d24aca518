package stp

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
)

// State is what a port does with frames.
type State uint8

// The states. The zero value stands for a port of which nothing is known yet.
const (
	Blocking State = iota
	Listening
	Learning
	Forwarding
	Down
)

// Text names the state as the status columns of STP, or of RSTP, do.
func (s State) Text(rapid bool) string {
	if rapid {
		return [...]string{"Discarding", "Discarding", "Learning", "Forwarding", "Disabled"}[s]
	}
	return [...]string{"blocking", "listening", "learning", "forwarding", "disabled"}[s]
}

// Text names the role likewise.
func (r Role) Text(rapid bool) string {
	if rapid {
		return [...]string{"Disabled", "Root", "Designated", "Alternate", "Backup"}[r]
	}
	return [...]string{"disabled", "root", "designated", "alternate", "alternate"}[r]
}

// PortFacts is the part of a port's status that changes only with the tree.
type PortFacts struct {
	ID    uint16
	Role  Role
	State State
	Since time.Time // when it entered the state
	// Designated is the best claim on the port's link.
	Designated Vector
	// Flushes grows whenever the stations that were learnt on the port must be forgotten.
	Flushes uint64
}

// Counts counts a port's BPDUs.
type Counts struct{ Sent, Received, Errors uint64 }

// PortStatus describes a port.
type PortStatus struct {
	PortFacts
	Counts
	InState, Uptime time.Duration
}

func (p *Port) state() State {
	switch {
	case p.Role == Disabled:
		return Down
	case p.Forward:
		return Forwarding
	case p.Learn:
		return Learning
	case p.mayForward():
		return Listening
	}
	return Blocking
}

func (p *Port) noteFacts() {
	if state := p.state(); state != p.facts.State {
		p.facts.State, p.facts.Since = state, p.bridge.now
	}
	p.facts.ID, p.facts.Role, p.facts.Designated = p.id(), p.Role, p.Vector
}

// Facts describes the port as of the last Run.
func (p *Port) Facts() PortFacts { return p.facts }

// Status describes the port as of the last Run.
func (p *Port) Status() PortStatus {
	return PortStatus{p.facts, p.counts, p.bridge.now.Sub(p.facts.Since), p.bridge.now.Sub(p.added)}
}

// Status describes a bridge.
type Status struct {
	ID BridgeID
	// Root has the cost from here, and names the neighbour through which the root is reached.
	Root     Vector
	RootPort uint16 // its ID, or zero at the root
}

// Status describes the bridge as of the last Run.
func (b *Bridge) Status() Status {
	status := Status{ID: b.config.ID, Root: b.root}
	if b.rootPort != nil {
		status.RootPort = b.rootPort.id()
	}
	return status
}

// Show describes the bridge as "ovs-appctl stp/show" or "rstp/show" does.
func (b *Bridge) Show(w io.Writer, name string) {
	rapid, gap, costWidth := b.config.Rapid, "", 5
	if rapid {
		gap, costWidth = "  ", 8
	}
	showID := func(title string, id BridgeID, t Times) {
		fmt.Fprintf(w, "%s ID:\n  stp-priority  %s%d\n  stp-system-id   %v\n  stp-hello-time  %ds\n  stp-max-age     %ds\n  stp-fwd-delay   %ds\n",
			title, gap, id>>48, net.HardwareAddr(binary.BigEndian.AppendUint64(nil, uint64(id))[2:]), t.Hello, t.MaxAge, t.ForwardDelay)
	}
	fmt.Fprintf(w, "---- %s ----\n", logging.Printable(name))
	if showID("Root", b.root.Root, b.rootTimes); b.rootPort == nil {
		fmt.Fprint(w, "  This bridge is the root\n\n")
	} else {
		fmt.Fprintf(w, "  root-port       %s\n  root-path-cost  %d\n\n", logging.Printable(b.rootPort.name), b.root.Cost)
	}
	showID("Bridge", b.config.ID, b.config.Times)
	const row = "  %-10s %-10s %-10s %-*v %s\n"
	fmt.Fprintf(w, "\n"+row+row, "Interface", "Role", "State", costWidth, "Cost", "Pri.Nbr",
		"----------", "----------", "----------", costWidth, strings.Repeat("-", costWidth), "-------")
	for _, p := range slices.SortedFunc(slices.Values(b.ports), func(p, q *Port) int { return cmp.Compare(p.Number, q.Number) }) {
		fmt.Fprintf(w, row, logging.Printable(p.name), p.Role.Text(rapid), p.state().Text(rapid), costWidth, p.config.Cost, fmt.Sprintf("%d.%d", p.config.Priority, p.Number))
	}
	fmt.Fprintln(w)
}

// DefaultCost returns the cost of a link by its speed, which is zero if unknown.
func DefaultCost(mbps uint32, rapid bool) uint32 {
	mbps = cmp.Or(mbps, 10_000)
	if rapid { // IEEE 802.1D-2004, table 17-3; only the power of ten counts, as with Open vSwitch
		cost := uint32(20_000_000)
		for ; mbps >= 10 && cost > 2; mbps /= 10 {
			cost /= 10
		}
		return cost
	}
	for _, step := range [][2]uint32{{10_000, 2}, {1000, 4}, {100, 19}, {16, 62}, {10, 100}} { // IEEE 802.1D-1998, table 8-5
		if mbps >= step[0] {
			return step[1]
		}
	}
	return 250
}
